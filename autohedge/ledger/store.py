"""What trading needs of a ledger, and the version that a backtest keeps in memory."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from threading import RLock
from typing import Protocol

from autohedge.ledger.books import Books
from autohedge.ledger.records import Record


class Store(Protocol):
    def read(self) -> Books:
        """The books as last committed. Never waits for a writer. Do not change them."""

    def edit(self) -> AbstractContextManager[Books]:
        """One transaction on fresh books. Hold it for no network call, and do not nest it."""


class MemoryStore:
    """It has no rollback: an error ends the backtest that uses it."""

    def __init__(self, books: Books, keep: Callable[[list[Record]], None]) -> None:
        self._books = books
        self._keep = keep
        self._lock = RLock()

    def read(self) -> Books:
        return self._books

    def edit(self) -> "MemoryStore":
        return self

    def __enter__(self) -> Books:
        self._lock.acquire()
        return self._books

    def __exit__(self, *_: object) -> None:
        journal, self._books.journal = self._books.journal, []
        self._lock.release()
        if journal:
            self._keep(journal)
