from datetime import UTC, datetime

import pytest

from autohedge.domain.clock import ManualClock
from autohedge.domain.errors import ServiceError
from autohedge.market.news import News
from tests.support.http import Response

NOW = datetime(2025, 3, 5, 12, tzinfo=UTC)
ENTITY = '<!DOCTYPE rss [<!ENTITY a "b">]><rss version="2.0"/>'


def item(title, date="Wed, 05 Mar 2025 10:00:00 GMT", body=""):
    return (
        f"<item><title>{title}</title><pubDate>{date}</pubDate>"
        f"<description><![CDATA[{body}]]></description></item>"
    )


def rss(*items):
    return f'<rss version="2.0"><channel>{"".join(items)}</channel></rss>'


def news(server, *paths, key=None):
    return News([server.url + path for path in paths], server.url, key, ManualClock(NOW))


def test_headlines_are_relevant_dated_plain_and_cached(server):
    server.on("/old", Response(status=301, headers={"location": "/feed"}))
    items = (
        item("Solana rises", body="<p>Up &amp; <b>away</b><script>x()</script></p>"),
        item("SOLD out, a solution"),
        item("SOL undated", date=""),
        item("SOL tomorrow", date="Thu, 06 Mar 2025 10:00:00 GMT"),
        *(item(f"Nvidia {n}") for n in range(9)),
    )
    server.on("/feed", rss(*items))
    source = news(server, "/old", "/missing")
    found = source.headlines("sol", NOW)
    assert [(each.title, each.summary) for each in found] == [("Solana rises", "Up & away")]
    assert len(source.headlines("NVDAx", NOW)) == 6
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("body", "cause"),
    [(ENTITY, "entities"), (ENTITY.encode("utf-16"), "entities"), ("<html/>", "neither RSS")],
)
def test_when_the_only_feed_is_bad_the_error_says_why(server, body, cause):
    server.on("/feed", body)
    with pytest.raises(ServiceError, match=cause):
        news(server, "/feed").headlines("SOL", NOW)


def test_exa_is_searched_only_with_a_key(server):
    results = [{"title": "Dated", "publishedDate": "2025-03-05"}, {"title": "Undated"}, None]
    server.on("/search", {"results": results})
    assert news(server).headlines("SOL", NOW) == ()
    assert [each.title for each in news(server, key="k").headlines("SOL", NOW)] == ["Dated"]
    assert [request.headers["x-api-key"] for request in server.requests] == ["k"]
