"""Tells the operator that the daemon did not start, without repeating it in a restart loop."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from autohedge.config.home import Home
from autohedge.daemon.alerts import REPEAT_AFTER, error_text
from autohedge.domain.alerts import Alert, Alerter, AlertKind
from autohedge.execution.home_lock import HomeBusyError, daemon_is_running

_STAMP_FILE = ".start-failed"


@contextmanager
def alerting_if_start_fails(home: Home, alert: Alerter) -> Iterator[None]:
    """A second copy that fails beside a running daemon leaves nothing unguarded."""
    stamp, is_second_copy = home.path / _STAMP_FILE, daemon_is_running(home.path)
    try:
        yield
    except HomeBusyError:
        raise
    except Exception as error:
        message = f"The daemon did not start: {error_text(error)}"
        if not is_second_copy and not (home.config_file.exists() and _is_repeat(stamp, message)):
            alert(Alert(AlertKind.START_FAILED, message))
        raise
    with suppress(OSError):
        stamp.unlink()


def _is_repeat(stamp: Path, message: str) -> bool:
    digest = sha256(message.encode(errors="replace")).digest()
    with suppress(OSError):
        age_seconds = time.time() - stamp.stat().st_mtime
        if stamp.read_bytes() == digest and abs(age_seconds) < REPEAT_AFTER.total_seconds():
            return True
    with suppress(OSError):
        stamp.write_bytes(digest)
    return False
