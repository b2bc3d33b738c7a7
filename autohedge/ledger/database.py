"""Connections to a ledger file."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError, IntegrityError

from autohedge.domain.errors import LedgerError
from autohedge.ledger.untouched import WAIT_SECONDS

_LOG_BYTES_KEPT = 16 * 2**20  # the log swells while a backup or a report reads


def connect(path: Path, wait_seconds: float) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        # The driver's own transactions begin too late to protect a read-then-write.
        connect_args={"isolation_level": None, "timeout": wait_seconds},
        max_overflow=-1,  # the guard must never queue for a connection behind the watchlists
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA synchronous = FULL")  # a commit survives a power cut
        connection.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES_KEPT}")

    return engine


@contextmanager
def reading(engine: Engine) -> Iterator[Connection]:
    try:
        with engine.connect() as connection:
            yield connection
    except IntegrityError:
        raise  # a bug, not an outage
    except DBAPIError as error:
        raise LedgerError(f"cannot use the ledger {engine.url.database}: {error.orig}") from None


@contextmanager
def writing(engine: Engine) -> Iterator[Connection]:
    """An immediate transaction, which commits unless the block raises."""
    with reading(engine) as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield connection
        connection.commit()


@contextmanager
def maintaining(path: Path) -> Iterator[Connection]:
    """One transaction on a file that is not yet fit to be opened as a ledger."""
    engine = connect(path, WAIT_SECONDS)
    try:
        with writing(engine) as connection:
            yield connection
    finally:
        engine.dispose()
    use_log(path)


def use_log(path: Path) -> None:
    """With a write-ahead log, no reader blocks a writer. The file remembers the choice."""
    engine = connect(path, WAIT_SECONDS)
    try:
        with reading(engine) as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    finally:
        engine.dispose()


@contextmanager
def draft_beside(path: Path) -> Iterator[Path]:
    """Where to build a file, so that no crash leaves half of it under its real name."""
    try:
        with TemporaryDirectory(dir=path.parent, prefix=".new-ledger-") as folder:
            yield Path(folder) / path.name
    except OSError as error:
        raise LedgerError(f"cannot create {path}: {error.strerror}") from None
