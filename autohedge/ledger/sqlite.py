"""A ledger in a SQLite file. Several threads and processes may use one file at once."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Self, TypeVar

from pydantic import ValidationError
from sqlalchemy import Connection, insert, select, update
from sqlmodel import col

from autohedge.domain.errors import LedgerError
from autohedge.ledger.books import Books
from autohedge.ledger.database import connect, reading, writing
from autohedge.ledger.history import SHELVES, Codec
from autohedge.ledger.records import Record
from autohedge.ledger.schema import FORMAT_VERSION, format_version, migrate
from autohedge.ledger.snapshot import Snapshot
from autohedge.ledger.tables import AccountRow

WAIT_SECONDS = 30.0  # for another writer
R = TypeVar("R", bound=Record)

_BOOKS = Codec(Books)
_READ_BOOKS = select(col(AccountRow.books))
_UPDATE = update(AccountRow)


class Ledger:
    """Opens an existing ledger, of any mode if none is given. `create_ledger` makes one."""

    def __init__(
        self, path: Path, mode: str | None = None, wait_seconds: float = WAIT_SECONDS
    ) -> None:
        if not path.is_file():
            raise LedgerError(f"there is no ledger at {path} yet; `autohedge run` makes it")
        self.path = path
        self._wait_seconds = wait_seconds
        self._engine = connect(path, wait_seconds)
        self._writer = Lock()  # SQLite would make our own threads poll for their turn
        with reading(self._engine) as connection:
            if (version := format_version(connection)) != FORMAT_VERSION:
                raise LedgerError(
                    f"{path} has ledger format {version}, and this release reads {FORMAT_VERSION}"
                )
            owner = connection.execute(select(col(AccountRow.mode), col(AccountRow.wallet))).one()
        if mode not in (None, owner.mode):
            raise LedgerError(f"{path} is a {owner.mode} ledger, and cannot be used as {mode}")
        self.mode: str = owner.mode
        self.wallet: str | None = owner.wallet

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
            return self._parse(connection.execute(_READ_BOOKS).scalar_one())

    @contextmanager
    def edit(self) -> Iterator[Books]:
        if not self._writer.acquire(timeout=self._wait_seconds):
            raise LedgerError(f"cannot use the ledger {self.path}: database is locked")
        try:
            with writing(self._engine) as connection:
                stored = connection.execute(_READ_BOOKS).scalar_one()
                books = self._parse(stored)
                yield books
                if (edited := _BOOKS.dump(books)) != stored:
                    connection.execute(_UPDATE, {"books": edited})
                _write_journal(connection, books)
        finally:
            self._writer.release()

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
            yield Snapshot(self._parse(connection.execute(_READ_BOOKS).scalar_one()), connection)

    def _parse(self, stored: str) -> Books:
        try:
            return _BOOKS.load(stored)
        except ValidationError:
            raise LedgerError(f"the books in {self.path} are damaged; restore a backup") from None


def create_ledger(path: Path, mode: str, books: Books) -> None:
    """Builds it elsewhere first, so that no crash leaves half a ledger. It never overwrites."""
    try:
        with TemporaryDirectory(dir=path.parent, prefix=".new-ledger-") as folder:
            draft = Path(folder) / path.name
            _fill_new_file(draft, mode, books)
            with suppress(FileExistsError):  # another process was quicker
                path.hardlink_to(draft)
    except OSError as error:
        raise LedgerError(f"cannot create the ledger {path}: {error.strerror}") from None


def _fill_new_file(path: Path, mode: str, books: Books) -> None:
    engine = connect(path, WAIT_SECONDS)
    try:
        with writing(engine) as connection:
            migrate(connection)
            row = {"id": 1, "mode": mode, "wallet": None, "books": _BOOKS.dump(books)}
            connection.execute(insert(AccountRow), row)
            _write_journal(connection, books)
        with reading(engine) as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    finally:
        engine.dispose()


def _write_journal(connection: Connection, books: Books) -> None:
    for record in books.journal:
        SHELVES[type(record)].write(connection, record)
