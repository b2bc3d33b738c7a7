"""Recent headlines about a token, from feeds and, with a key, from Exa."""

import re
import threading
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from autohedge.clients.news import Exa, Feed
from autohedge.domain.clock import Clock
from autohedge.domain.errors import ServiceError
from autohedge.domain.market import NewsItem
from autohedge.domain.names import COMMON_NAMES
from autohedge.domain.tokens import canonical_symbol

MAX_ITEMS = 6
MAX_AGE = timedelta(days=3)
REUSE = timedelta(minutes=10)
RETRY = timedelta(minutes=2)


class _Answer(NamedTuple):
    expires_at: datetime
    items: Sequence[NewsItem]
    problem: str = ""


class News:
    """Implements domain.market.NewsSource."""

    def __init__(
        self, feed_urls: Sequence[str], exa_url: str, exa_key: str | None, clock: Clock
    ) -> None:
        self._feeds = [Feed(url) for url in feed_urls]
        self._exa = Exa(exa_url, exa_key) if exa_key else None
        self._clock = clock
        self._answers: dict[Feed | str, _Answer] = {}
        self._lock = threading.Lock()

    def headlines(self, subject: str, now: datetime) -> tuple[NewsItem, ...]:
        symbol, asked_at = canonical_symbol(subject), self._clock.now()
        names = COMMON_NAMES.get(symbol, ())
        answers = [self._ask(feed, feed.items) for feed in self._feeds]
        mention = _mention(symbol, names)
        items = [
            item
            for answer in answers
            for item in answer.items
            if mention.search(f"{item.title} {item.summary}")
        ]
        if self._exa:
            query = " ".join([*names[:1], symbol, "market news"])
            answers.append(self._ask(query, partial(self._exa.search, query, now, MAX_AGE)))
            items += answers[-1].items
        if answers and all(answer.problem for answer in answers):
            raise ServiceError("; ".join(answer.problem for answer in answers))
        newest = now + (self._clock.now() - asked_at)  # a story may break while a feed answers
        recent = {
            item.title.casefold(): item
            for item in items
            if now - MAX_AGE <= item.published_at <= newest
        }
        newest_first = sorted(recent.values(), key=lambda item: item.published_at, reverse=True)
        return tuple(newest_first[:MAX_ITEMS])

    def close(self) -> None:
        for source in (*self._feeds, self._exa):
            if source:
                source.close()

    def _ask(self, key: Feed | str, fetch: Callable[[], list[NewsItem]]) -> _Answer:
        with self._lock:
            now = self._clock.now()
            self._answers = {k: kept for k, kept in self._answers.items() if now < kept.expires_at}
            if key not in self._answers:
                try:
                    self._answers[key] = _Answer(now + REUSE, fetch())
                except ServiceError as error:
                    self._answers[key] = _Answer(now + RETRY, (), str(error))
            return self._answers[key]


def _mention(symbol: str, names: Sequence[str]) -> re.Pattern[str]:
    """A symbol must match in letter case, so that Ray Dalio is no news of RAY."""
    words = [re.escape(symbol), *(f"(?i:{re.escape(name)})" for name in names)]
    return re.compile(rf"(?<!\w)({'|'.join(words)})(?!\w)")
