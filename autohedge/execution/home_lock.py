"""Only the holder of a home's lock may trade. The lock dies with its process."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autohedge.domain.errors import AutoHedgeError
from autohedge.execution.switch import try_flock

DAEMON = "daemon"
_LOCK_FILE = "daemon.lock"
_PROBE_SECONDS = 0.3  # outlasts another process that is only looking


class HomeBusyError(AutoHedgeError):
    pass


@contextmanager
def hold_home(folder: Path, holder: str, mode: str) -> Iterator[None]:
    descriptor = os.open(folder / _LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o644)
    try:
        if not try_flock(descriptor, fcntl.LOCK_EX, _PROBE_SECONDS):
            raise HomeBusyError(
                f"another {lock_holder(folder) or 'process'} is already running on {folder}; "
                "two would trade the same account twice"
            )
        with suppress(OSError):  # only a label: a full disk must not stop an exit
            os.ftruncate(descriptor, 0)
            os.write(descriptor, f"{holder} (pid {os.getpid()}, {mode})".encode())
        yield
    finally:
        os.close(descriptor)


def lock_holder(folder: Path) -> str | None:
    """Such as `daemon (pid 412, paper)`, or None if the home is free."""
    try:
        with (folder / _LOCK_FILE).open() as file:
            return None if try_flock(file.fileno(), fcntl.LOCK_SH, 0) else file.read() or DAEMON
    except FileNotFoundError:
        return None


def daemon_is_running(folder: Path) -> bool:
    return (lock_holder(folder) or "").startswith(DAEMON)


def mode_being_traded(folder: Path) -> str | None:
    """It can differ from the config, which may have been edited since the daemon started."""
    match = re.search(r", (\w+)\)$", lock_holder(folder) or "")
    return match[1] if match else None
