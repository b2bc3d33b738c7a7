"""Copies, upgrades and replaces ledger files. No crash or full disk leaves half of one."""

import os
import sqlite3
from datetime import datetime
from itertools import count
from pathlib import Path

from autohedge.domain.errors import LedgerError
from autohedge.ledger.database import draft_beside, maintaining
from autohedge.ledger.inspection import verify
from autohedge.ledger.schema import migrate
from autohedge.ledger.untouched import untouched

_COMPANIONS = ("-wal", "-shm", "-journal")


def copy_ledger(source: Path, mode: str, target: Path) -> None:
    """One checked file, as of one moment. It blocks no writer, so the daemon may be running."""
    verify(source, mode)
    with draft_beside(target) as draft:
        draft.touch(0o600)
        with untouched(source) as connection:
            try:
                connection.execute("VACUUM INTO ?", (str(draft),))
            except sqlite3.Error as error:
                raise LedgerError(f"cannot copy {source} to {target}: {error}") from None
        verify(draft, mode)
        _sync(draft)
        draft.replace(target)
    _sync(target.parent)


def make_current(path: Path) -> None:
    """Brings a file to today's format in one transaction."""
    with maintaining(path) as connection:
        migrate(connection)


def replace_ledger(path: Path, replacement: Path, kept: Path) -> None:
    """The old file may be damaged, so it is not read: it becomes `kept`, with its log."""
    if path.exists():
        kept.hardlink_to(path)  # not a move: a daemon that found no ledger would start a new one
    for suffix in _COMPANIONS:
        if (companion := Path(f"{path}{suffix}")).exists():
            companion.replace(f"{kept}{suffix}")
    _sync(kept.parent)
    _sync(path.parent)  # the old log must never meet the new file
    replacement.replace(path)
    _sync(path.parent)


def free_name(folder: Path, label: str, now: datetime) -> Path:
    """Such as live-20260302T120000Z.db, in a folder that is made if need be."""
    folder.mkdir(mode=0o700, exist_ok=True)
    stem = f"{label}-{now:%Y%m%dT%H%M%SZ}"
    names = (folder / (f"{stem}-{n}.db" if n > 1 else f"{stem}.db") for n in count(1))
    return next(name for name in names if not name.exists())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
