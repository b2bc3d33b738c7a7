"""A ledger in a SQLite file. Several threads and processes may use one file at once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from threading import Lock
from typing import Self, TypeVar

from sqlalchemy import Connection, delete, insert, select, update
from sqlmodel import SQLModel, col

from autohedge.domain.errors import LedgerError
from autohedge.ledger.books import Books
from autohedge.ledger.database import connect, draft_beside, maintaining, reading, writing
from autohedge.ledger.history import SHELVES
from autohedge.ledger.inspection import BOOKS, identify, parse_books
from autohedge.ledger.records import Record
from autohedge.ledger.schema import migrate
from autohedge.ledger.snapshot import Snapshot
from autohedge.ledger.tables import AccountRow
from autohedge.ledger.untouched import WAIT_SECONDS

R = TypeVar("R", bound=Record)

_READ_BOOKS = select(col(AccountRow.books))
_UPDATE = update(AccountRow)


class Ledger:
    """Opens an existing ledger, of any mode if none is given. `create_ledger` makes one."""

    def __init__(
        self, path: Path, mode: str | None = None, wait_seconds: float = WAIT_SECONDS
    ) -> None:
        found = identify(path, mode, wait_seconds)
        if found.is_outdated:
            raise LedgerError(
                f"{path} has the older ledger format {found.version}. Restart the daemon, which "
                "backs up and upgrades its ledger, or `autohedge restore` this file into a home."
            )
        self.path = path
        self._wait_seconds = wait_seconds
        self._engine = connect(path, wait_seconds)
        self._writer = Lock()  # SQLite would make our own threads poll for their turn
        self.mode = found.mode
        self.wallet = found.wallet

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    def bind_wallet(self, wallet: str) -> None:
        """The first wallet to use a live ledger is the only one that ever may."""
        if self.wallet is None:
            with writing(self._engine) as connection:
                connection.execute(_UPDATE, {"wallet": wallet})
            self.wallet = wallet
        if self.wallet != wallet:
            raise LedgerError(
                f"{self.path} belongs to the wallet {self.wallet}, not to {wallet}; "
                "give each wallet its own home"
            )

    def read(self) -> Books:
        with reading(self._engine) as connection:
            return self._books(connection)

    @contextmanager
    def edit(self) -> Iterator[Books]:
        with self._writing() as connection:
            stored = connection.execute(_READ_BOOKS).scalar_one()
            books = parse_books(self.path, stored)
            yield books
            if (edited := BOOKS.dump(books)) != stored:
                connection.execute(_UPDATE, {"books": edited})
            _write_journal(connection, books)

    def forget(self, table_name: str, numbers: Sequence[int]) -> None:
        table = SQLModel.metadata.tables[table_name]
        with self._writing() as connection:
            connection.execute(delete(table).where(table.c.number.in_(numbers)))

    def history(
        self, kind: type[R], *, last: int | None = None, since: datetime | None = None, **match: str
    ) -> Iterator[R]:
        """Records of one kind, oldest first. `match` names columns of its table."""
        with reading(self._engine) as connection:
            yield from SHELVES[kind].read(connection, last, since, match)

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with reading(self._engine) as connection:
            connection.exec_driver_sql("BEGIN")
            yield Snapshot(self._books(connection), connection)

    def _books(self, connection: Connection) -> Books:
        return parse_books(self.path, connection.execute(_READ_BOOKS).scalar_one())

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        if not self._writer.acquire(timeout=self._wait_seconds):
            raise LedgerError(f"cannot use the ledger {self.path}: database is locked")
        try:
            with writing(self._engine) as connection:
                yield connection
        finally:
            self._writer.release()


def create_ledger(path: Path, mode: str, books: Books) -> None:
    """It never overwrites."""
    if (log := Path(f"{path}-wal")).exists() and not path.exists():  # it would corrupt a new file
        raise LedgerError(
            f"{path} is gone, and its log is left. `autohedge restore` a backup, or delete "
            f"{log.name} to start afresh."
        )
    with draft_beside(path) as draft:
        with maintaining(draft) as connection:
            migrate(connection)
            row = {"id": 1, "mode": mode, "wallet": None, "books": BOOKS.dump(books)}
            connection.execute(insert(AccountRow), row)
            _write_journal(connection, books)
        with suppress(FileExistsError):  # another process was quicker
            path.hardlink_to(draft)


def _write_journal(connection: Connection, books: Books) -> None:
    for record in books.journal:
        SHELVES[type(record)].write(connection, record)
