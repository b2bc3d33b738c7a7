"""Whether a home's guard is finishing its rounds. Standard library only: probes call it often."""

import json
import time
from pathlib import Path
from typing import Any, NamedTuple

from autohedge.execution.home_lock import daemon_is_running, mode_being_traded
from autohedge.execution.switch import KillSwitch

_BEAT_FILE = "heartbeat"
_ROUNDS_MISSED_MAX = 3
_SLOW_ROUND_SECONDS = 15  # a round may wait out a request's deadline


class Beat(NamedTuple):
    """The end of a guard round, on the monotonic clock, which all processes share."""

    at_seconds: float
    every_seconds: float

    @property
    def age_seconds(self) -> float:
        return time.monotonic() - self.at_seconds

    @property
    def is_stalled(self) -> bool:
        allowed_seconds = _ROUNDS_MISSED_MAX * self.every_seconds + _SLOW_ROUND_SECONDS
        return not 0 <= self.age_seconds <= allowed_seconds


class Health(NamedTuple):
    problem: str | None
    running: bool
    mode: str | None
    switch: str
    guard_age_seconds: float | None

    def as_json(self) -> dict[str, Any]:
        return {"healthy": self.problem is None, **self._asdict()}


def health_of(folder: Path, beat: Beat | None) -> Health:
    running, problem, age_seconds = daemon_is_running(folder), None, None
    if not running:
        problem = "the daemon is not running"
    elif beat is None:
        problem = "the guard has not finished a round yet"
    else:
        age_seconds = round(beat.age_seconds, 1)
        if beat.is_stalled:
            problem = f"the guard has stalled: its last round ended {age_seconds:.0f} s ago"
    mode = mode_being_traded(folder) if running else None
    return Health(problem, running, mode, KillSwitch(folder).state(), age_seconds)


def read_beat(folder: Path) -> Beat | None:
    try:
        return Beat(*map(float, json.loads((folder / _BEAT_FILE).read_text())))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return None


def write_beat(folder: Path, beat: Beat | None) -> None:
    if beat is None:
        (folder / _BEAT_FILE).unlink(missing_ok=True)
        return
    draft = folder / f".{_BEAT_FILE}"
    draft.write_text(json.dumps(beat))
    draft.replace(folder / _BEAT_FILE)
