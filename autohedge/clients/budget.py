"""Shares a service's request allowance, so that neither polling nor entries can starve an exit."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable

from autohedge.domain.errors import RateLimitedError
from autohedge.domain.market import Lane

WINDOW_SECONDS = 60.0
ENTRY_WAIT_WINDOWS = 1.1
MAX_EXIT_PAUSE_SECONDS = 5.0  # a wrong reset time must not trap a position


class RequestBudget:
    """A sliding window. The guard's share is reserved, entries are capped, and exits get the rest.

    A guard that polls too often for the plan is held to half of it, evenly spaced.
    """

    def __init__(
        self,
        requests_per_minute: int,
        guard_per_minute: int,
        *,
        entry_per_minute: int | None = None,
        window_seconds: float = WINDOW_SECONDS,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._total = requests_per_minute
        self._entry = entry_per_minute or max(requests_per_minute // 5, 1)
        self._window_seconds = window_seconds
        self._monotonic = monotonic
        self._sent: dict[Lane, deque[float]] = {lane: deque() for lane in Lane}
        self._paused_until = dict.fromkeys(Lane, -math.inf)
        self._closed = False
        self._changed = threading.Condition()
        self.reserve_for_guard(guard_per_minute)

    def reserve_for_guard(self, per_minute: int) -> None:
        with self._changed:
            self._guard = min(per_minute, self._total // 2)
            self._guard_gap_seconds = (
                self._window_seconds / max(self._guard, 1) if per_minute > self._guard else 0.0
            )

    def acquire(self, lane: Lane) -> None:
        """Takes a slot or raises RateLimitedError. Only ENTRY waits, for just over one window."""
        with self._changed:
            give_up_at = self._monotonic() + self._window_seconds * ENTRY_WAIT_WINDOWS
            while True:
                now = self._monotonic()
                if lane is Lane.ENTRY and self._closed:
                    raise RateLimitedError("no request was made, because AutoHedge is stopping")
                if self._has_slot(lane, now):
                    self._sent[lane].append(now)
                    return
                if lane is not Lane.ENTRY or now >= give_up_at:
                    raise RateLimitedError(self._refusal(lane, now))
                self._changed.wait(min(self._next_change(now), give_up_at) - now)

    def pause(self, seconds: float) -> None:
        """The service says that it will serve nothing for this long."""
        with self._changed:
            for lane in Lane:
                longest = MAX_EXIT_PAUSE_SECONDS if lane is Lane.EXIT else self._window_seconds
                until = self._monotonic() + min(seconds, longest)
                self._paused_until[lane] = max(self._paused_until[lane], until)

    def close(self) -> None:
        """Wakes and refuses entries. The guard and exits carry on while the daemon winds down."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _has_slot(self, lane: Lane, now: float) -> bool:
        for times in self._sent.values():
            while times and times[0] + self._window_seconds <= now:
                times.popleft()
        free = self._total - sum(map(len, self._sent.values()))
        polls = self._sent[Lane.GUARD]
        if now < self._paused_until[lane] or free <= 0:
            return False
        if lane is Lane.GUARD:
            # One spare slot, as a timer that fires a moment early finds its share still in use.
            too_soon = bool(polls) and now - polls[-1] < self._guard_gap_seconds
            return len(polls) <= self._guard and not too_soon
        if lane is Lane.ENTRY and len(self._sent[lane]) >= self._entry:
            return False
        return free > self._guard - len(polls)

    def _next_change(self, now: float) -> float:
        expiries = [times[0] + self._window_seconds for times in self._sent.values() if times]
        changes = [*expiries, self._paused_until[Lane.ENTRY]]
        return min((change for change in changes if change > now), default=math.inf)

    def _refusal(self, lane: Lane, now: float) -> str:
        if now < self._paused_until[lane]:
            return (
                f"the service's rate limit lifts in {math.ceil(self._paused_until[lane] - now)} s"
            )
        return f"the {lane} share of the budget of {self._total} requests a minute is spent"
