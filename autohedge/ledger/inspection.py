"""Says what a file is before anything trusts it, and changes no byte of it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from autohedge.domain.errors import LedgerError
from autohedge.domain.text import printable
from autohedge.ledger.books import Books
from autohedge.ledger.database import WAIT_SECONDS
from autohedge.ledger.history import Codec
from autohedge.ledger.schema import is_outdated

BOOKS = Codec(Books)

# Every format must go on answering this.
_IDENTIFY = "SELECT version_num, mode, wallet FROM alembic_version, account"
_SIGNS_OF_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Identity(NamedTuple):
    version: str
    is_outdated: bool
    mode: str
    wallet: str | None


def identify(path: Path, mode: str | None = None, wait_seconds: float = WAIT_SECONDS) -> Identity:
    """Quick at any size. It refuses a newer format, and any mode but the one given."""
    with untouched(path, wait_seconds) as connection:
        row = connection.execute(_IDENTIFY).fetchone()
    if row is None:
        raise _damaged(path, "it has no account")
    version, own_mode, wallet = row
    found = Identity(version, is_outdated(path, version), own_mode, wallet)
    if mode not in (None, own_mode):
        raise LedgerError(f"{path} is a {own_mode} ledger, and cannot be used as {mode}")
    return found


def verify(path: Path, mode: str) -> Identity:
    """As `identify`, and it reads every page."""
    found = identify(path, mode)
    with untouched(path) as connection:
        if (finding := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise _damaged(path, finding.splitlines()[-1])
        if not found.is_outdated:
            parse_books(path, connection.execute("SELECT books FROM account").fetchone()[0])
    return found


def parse_books(path: Path, stored: str) -> Books:
    try:
        return BOOKS.load(stored)
    except ValidationError:
        raise _damaged(path, "its books cannot be read") from None


@contextmanager
def untouched(path: Path, wait_seconds: float = WAIT_SECONDS) -> Iterator[sqlite3.Connection]:
    """A connection to read from, which leaves the file and its log as they were."""
    if not path.is_file():
        raise LedgerError(f"there is no ledger at {path} yet; `autohedge run` makes it")
    # On closing, rw would fold a crash's log into the file, and ro would leave an empty log behind.
    real = path.resolve()
    uri = f"{real.as_uri()}?mode={'ro' if Path(f'{real}-wal').exists() else 'rw'}"
    try:
        with closing(sqlite3.connect(uri, timeout=wait_seconds, uri=True)) as connection:
            yield connection
    except sqlite3.Error as error:
        # The driver's own errors, such as text that is not UTF-8, have no code.
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF in _SIGNS_OF_DAMAGE:
            raise _damaged(path, str(error)) from None
        raise LedgerError(f"cannot use the ledger {path}: {error}") from None


def _damaged(path: Path, why: str) -> LedgerError:
    return LedgerError(
        f"{path} is damaged or is no ledger ({printable(why, 120)}). It was left as it is; "
        "`autohedge restore` puts a backup in place."
    )
