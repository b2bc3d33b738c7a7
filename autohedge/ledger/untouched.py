"""Reads a ledger file without changing a byte. Standard library only: kill must start at once."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from autohedge.domain.errors import LedgerError
from autohedge.domain.text import printable

WAIT_SECONDS = 30.0  # for another writer
_SIGNS_OF_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


@contextmanager
def untouched(path: Path, wait_seconds: float = WAIT_SECONDS) -> Iterator[sqlite3.Connection]:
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
            raise damaged(path, str(error)) from None
        raise LedgerError(f"cannot use the ledger {path}: {error}") from None


def damaged(path: Path, why: str) -> LedgerError:
    return LedgerError(
        f"{path} is damaged or is no ledger ({printable(why, 120)}). It was left as it is; "
        "`autohedge restore` puts a backup in place."
    )
