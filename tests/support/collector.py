"""Stands in for Sentry and for a phone's notification service, on loopback."""

import gzip
import json

from tests.support.http import LoopbackServer

_ENVELOPES, _PHONE = "/api/1/envelope/", "/phone"


class Collector(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.on(_ENVELOPES, {})
        self.on(_PHONE, {})
        self.dsn = f"http://dsnkey@127.0.0.1:{self.server_port}/1"
        self.phone_url = f"json://127.0.0.1:{self.server_port}{_PHONE}"
        self.env = {"SENTRY_DSN": self.dsn, "APPRISE_URLS": self.phone_url}

    def envelopes(self):
        return [gzip.decompress(each.body).decode() for each in self.requests_to(_ENVELOPES)]

    def events(self, kind=None):
        events = [each for each in self._items() if each.get("type") != "check_in"]
        return [each for each in events if kind in (None, each["tags"]["kind"])]

    def check_ins(self):
        return [each for each in self._items() if each.get("type") == "check_in"]

    def phone_text(self):
        return "\n".join(each.json()["message"] for each in self.requests_to(_PHONE))

    def _items(self):
        return [json.loads(envelope.splitlines()[2]) for envelope in self.envelopes()]
