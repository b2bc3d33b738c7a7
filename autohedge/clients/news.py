"""News feeds and Exa search. Every item comes back dated, bounded and as plain text."""

import io
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser
from typing import Any

import feedparser
import httpx
from feedparser.encodings import convert_to_utf8

from autohedge.clients import fields
from autohedge.clients.fields import dig
from autohedge.clients.http import HttpService
from autohedge.domain.errors import ServiceError
from autohedge.domain.market import NewsItem
from autohedge.domain.text import printable

MAX_FEED_ITEMS = 100
MAX_REDIRECTS = 3
MAX_MARKUP_CHARS = 10_000
MAX_TITLE_CHARS = 200
MAX_SUMMARY_CHARS = 400
MAX_SOURCE_CHARS = 60
SEARCH_RESULTS = 6


class Feed:
    """RSS or Atom."""

    def __init__(self, url: str) -> None:
        self._source = _host(url)
        self._http = HttpService(f"the news feed {self._source}", url, max_redirects=MAX_REDIRECTS)

    def items(self) -> list[NewsItem]:
        body = self._http.check(self._http.request("GET")).body
        try:
            document = convert_to_utf8({}, body, {})
            if b"<!ENTITY" in document.replace(b"\0", b""):
                raise ServiceError(f"{self._http.name} declares XML entities, which are refused")
            # A stream, because feedparser takes bare bytes for a file name.
            feed = feedparser.parse(
                io.BytesIO(document), sanitize_html=False, resolve_relative_uris=False
            )
        except (ValueError, OverflowError, AssertionError):
            raise ServiceError(f"{self._http.name} cannot be parsed") from None
        if not feed.get("version"):
            raise ServiceError(f"{self._http.name} is neither RSS nor Atom")
        items = (
            _item(entry.get("title"), entry.get("summary"), self._source, _entry_time(entry))
            for entry in feed.entries[:MAX_FEED_ITEMS]
        )
        return [item for item in items if item]

    def close(self) -> None:
        self._http.close()


class Exa:
    def __init__(self, base_url: str, api_key: str) -> None:
        self._http = HttpService("Exa", base_url, headers={"x-api-key": api_key})

    def search(self, query: str, now: datetime, max_age: timedelta) -> list[NewsItem]:
        request = {
            "query": query,
            "category": "news",
            "numResults": SEARCH_RESULTS,
            "startPublishedDate": (now - max_age).isoformat(),
            "endPublishedDate": now.isoformat(),
            "contents": {"text": {"maxCharacters": MAX_SUMMARY_CHARS}},
        }
        results = dig(self._http.post_json("/search", request), "results")
        if not isinstance(results, list):
            raise ServiceError("Exa's answer holds no results")
        items = (
            _item(
                dig(result, "title"),
                dig(result, "text"),
                _host(fields.text(dig(result, "url")) or ""),
                fields.iso_time(dig(result, "publishedDate")),
            )
            for result in results[:SEARCH_RESULTS]
        )
        return [item for item in items if item]

    def close(self) -> None:
        self._http.close()


class _VisibleText(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []

    def handle_data(self, data: str) -> None:
        if self.cdata_elem not in ("script", "style"):
            self.parts.append(data)


def _plain(markup: object, max_chars: int) -> str:
    parser = _VisibleText()
    try:
        parser.feed((fields.text(markup) or "")[:MAX_MARKUP_CHARS])
        parser.close()
    except AssertionError:  # how html.parser reports a broken declaration
        return ""
    return printable(" ".join(" ".join(parser.parts).split()), max_chars)


def _item(title: object, summary: object, source: str, time: datetime | None) -> NewsItem | None:
    headline = _plain(title, MAX_TITLE_CHARS)
    if not headline or time is None:
        return None
    return NewsItem(headline, _plain(summary, MAX_SUMMARY_CHARS), source, time)


def _entry_time(entry: Any) -> datetime | None:
    parsed: Any = dict(entry).get("published_parsed") or dict(entry).get("updated_parsed")
    try:
        year, month, day, hour, minute, second = parsed[:6]
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC)
    except (TypeError, ValueError):
        return None


def _host(url: str) -> str:
    try:
        return printable(httpx.URL(url).host.removeprefix("www."), MAX_SOURCE_CHARS)
    except (httpx.InvalidURL, UnicodeError):
        return ""
