"""A ledger as it stood at one moment, for readers that ask many questions while it is traded."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection, CursorResult

from autohedge.ledger.books import Books
from autohedge.ledger.history import SHELVES
from autohedge.ledger.records import Record

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Snapshot:
    """Lasts as long as the read transaction of `Ledger.snapshot`, which blocks no writer."""

    books: Books
    _connection: Connection

    def history(self, kind: type[R], *, last: int | None = None, **match: str) -> Iterator[R]:
        return SHELVES[kind].read(self._connection, last, None, match)

    def query(self, sql: str, *parameters: object) -> CursorResult[*tuple[Any, ...]]:
        """For sums over more rows than are worth loading."""
        return self._connection.exec_driver_sql(sql, parameters)
