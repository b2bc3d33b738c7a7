import gzip
import json
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest
from loguru import logger

from autohedge.config.secrets import Secrets
from autohedge.daemon import sentry
from autohedge.daemon.alerts import REPEAT_AFTER, Alerts
from autohedge.daemon.scrubbing import Scrubber
from autohedge.domain.alerts import ADVICE, Alert, AlertKind
from autohedge.domain.clock import ManualClock

CANARY = "sk-canary-123"


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.answering.wait(30)
        self.server.events.append(json.loads(gzip.decompress(body).splitlines()[2]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.events, server.answering = [], Event()
        server.answering.set()
        server.dsn = f"http://dsnkey@127.0.0.1:{server.server_port}/1"
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.answering.set()
        server.shutdown()


@pytest.fixture
def logged():
    records = []
    sink = logger.add(lambda line: records.append(line.record), diagnose=False)
    yield records
    logger.remove(sink)


def start(dsn):
    secrets = Secrets(sentry_dsn=dsn, openai_api_key=CANARY)
    clock = ManualClock(datetime(2026, 1, 1, tzinfo=UTC))
    return Alerts(secrets, Scrubber(secrets), clock, "main"), clock


def test_alerts_are_limited_by_kind_and_subject_and_notices_only_logged(collector, logged):
    alerts, clock = start(collector.dsn)
    for _ in range(3):
        alerts(Alert(AlertKind.NO_PRICE, "No price", "SOL"))
        alerts(Alert(AlertKind.NO_PRICE, "No price", "JUP"))
        alerts(Alert(AlertKind.FILL, "Bought"))
    clock.time += REPEAT_AFTER
    alerts(Alert(AlertKind.NO_PRICE, "No price", "SOL"))
    alerts.close()
    assert [event["fingerprint"][1] for event in collector.events] == ["SOL", "JUP", "SOL"]
    advice = ADVICE[AlertKind.NO_PRICE]
    assert collector.events[2]["message"] == f"No price (and 2 more like it). {advice}"
    kinds = [record["extra"].get("alert") for record in logged]
    assert (kinds.count("fill"), kinds.count("no_price")) == (3, 3)


def test_exception_reaches_sentry_with_its_stack_and_no_secret_or_local(collector):
    alerts, _ = start(collector.dsn)
    unregistered = "local-" + "canary".upper()
    try:
        raise ValueError(f"bad key {CANARY}") from KeyError(CANARY)
    except ValueError as error:
        alerts.exception(error, f"guard {CANARY}")
    alerts.close()
    (event,) = collector.events
    raised = event["exception"]["values"][-1]
    assert raised["value"] == "bad key [secret]"
    assert raised["stacktrace"]["frames"]
    assert CANARY not in json.dumps(event)
    assert unregistered not in json.dumps(event)


def test_alert_and_close_return_while_sentry_hangs(collector, monkeypatch):
    monkeypatch.setattr(sentry, "FLUSH_SECONDS_MAX", 0.2)
    collector.answering.clear()
    alerts, _ = start(collector.dsn)
    alerts(Alert(AlertKind.KILLED, "Killed"))
    alerts.close()
    assert collector.events == []


def test_alert_when_dsn_is_malformed_then_the_log_still_gets_it(logged):
    alerts, _ = start("not a dsn")
    alerts(Alert(AlertKind.KILLED, "Killed"))
    assert [record["extra"].get("alert") for record in logged] == [None, "killed"]
