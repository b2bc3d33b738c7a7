import logging
import traceback
from decimal import Decimal

import pytest

from autohedge.clients.http import HttpService
from autohedge.domain.errors import ServiceError
from tests.support.http import Response

PATH_KEY, HEADER_KEY = "path-key-1234", "header-key-5678"


def test_json_with_a_fraction_keeps_every_digit(server):
    server.on("/", "[0.1000000000000000000001]")
    assert HttpService("Node", server.url).post_json("", None) == [
        Decimal("0.1000000000000000000001")
    ]


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (Response(f"bad \x1b[2J{PATH_KEY} {HEADER_KEY}", 401), "HTTP 401: bad"),
        (Response(status=429), "limiting"),
        (Response("<html>"), "not JSON"),
        (Response("[" * 4_000), "not JSON"),
        (Response("1" * 5_001), "more than 5,000 bytes"),
        (Response(hang_up=True), "failed"),
        (Response(status=302, headers={"location": "/elsewhere"}), "redirected"),
    ],
)
def test_bad_answer_names_the_service_and_no_secret(server, caplog, response, cause):
    caplog.set_level(logging.INFO)
    server.on(f"/{PATH_KEY}", response)
    url, headers = f"{server.url}/{PATH_KEY}", {"x-api-key": HEADER_KEY}
    with pytest.raises(ServiceError, match=f"Node.*{cause}") as caught:
        HttpService("Node", url, headers=headers, max_bytes=5_000).post_json("", {})
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert not [text for text in (PATH_KEY, HEADER_KEY, server.url, "\x1b") if text in shown]
    assert len(server.requests) == 1


def test_answer_that_trickles_meets_the_deadline(server):
    server.on("/", Response("1" * 500, seconds_per_byte=0.02))
    with pytest.raises(ServiceError, match="did not answer within"):
        HttpService("Node", server.url, deadline_seconds=0.15).post_json("", None)
