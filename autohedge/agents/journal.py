"""Puts the events of concurrent work into an order that does not depend on timing."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from autohedge.agents.threads import spawn
from autohedge.domain.desk import DeskEvent

T = TypeVar("T")
Record = Callable[[DeskEvent], None]


class _Journal:
    """Lanes are recorded one after another. The first open lane is live and the rest wait."""

    def __init__(self, record: Record, lanes: int) -> None:
        self._record = record
        self._waiting: list[list[DeskEvent]] = [[] for _ in range(lanes)]
        self._closed = [False] * lanes
        self._live = 0
        self._lock = threading.Lock()

    def run(self, lane: int, work: Callable[[Record], T]) -> T:
        """Do a lane's work, and close the lane however that ends."""
        try:
            return work(partial(self._add, lane))
        finally:
            with self._lock:
                self._closed[lane] = True
                self._flush()

    def _add(self, lane: int, event: DeskEvent) -> None:
        with self._lock:
            self._waiting[lane].append(event)
            self._flush()

    def _flush(self) -> None:
        while self._live < len(self._waiting):
            events = self._waiting[self._live]
            while events:
                self._record(events.pop(0))
            if not self._closed[self._live]:
                return
            self._live += 1


def side_by_side(record: Record, works: Sequence[Callable[[Record], T]]) -> list[Future[T]]:
    """Run all the works at once, and return when each has ended. Their events keep their order."""
    journal = _Journal(record, len(works))
    futures = [spawn(journal.run, lane, work) for lane, work in enumerate(works)]
    wait(futures)
    return futures
