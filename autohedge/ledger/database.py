"""Connections to a ledger file."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError, IntegrityError

from autohedge.domain.errors import LedgerError


def connect(path: Path, wait_seconds: float) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        # The driver's own transactions begin too late to protect a read-then-write.
        connect_args={"isolation_level": None, "timeout": wait_seconds},
        max_overflow=-1,  # the guard must never queue for a connection behind the watchlists
    )

    @event.listens_for(engine, "connect")
    def survive_power_loss(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA synchronous = FULL")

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
