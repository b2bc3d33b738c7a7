"""Fires the watchlists and the critical jobs. No job can delay another, or overlap itself."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from threading import Event, Lock, Thread, current_thread
from zoneinfo import ZoneInfo

from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from loguru import logger

from autohedge.config.schedule import cron_trigger
from autohedge.config.settings import Watchlist

Job = Callable[[], object]
ErrorHandler = Callable[[str, BaseException], object]

# APScheduler's sleep does not count time spent suspended, so it is woken to look at the clock.
_CLOCK_CHECK = timedelta(seconds=30)


class _AfterInterval(BaseTrigger):  # type: ignore[misc]
    """Counts from the actual start, so that a late run is not followed closely by the next."""

    def __init__(self, interval: timedelta) -> None:
        self._interval = interval

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime:
        return max(previous or now, now) + self._interval


@dataclass
class _Loop:
    interval: timedelta
    job: Job
    wake: Event = field(default_factory=Event)


def _log_error(name: str, error: BaseException) -> None:
    logger.opt(exception=error).error("{} failed", name)


class Scheduler:
    def __init__(self, zone: ZoneInfo, on_error: ErrorHandler = _log_error) -> None:
        self._zone = zone
        self._on_error = on_error
        # APScheduler only keeps time. Its "job" starts a thread, so there is no pool to run dry.
        self._timer = BackgroundScheduler(
            timezone=UTC,
            executors={"default": DebugExecutor()},
            job_defaults={"coalesce": True, "misfire_grace_time": None},
        )
        self._lock = Lock()  # never held while calling the timer, which calls back under its own
        self._threads: dict[str, Thread] = {}
        self._loops: dict[str, _Loop] = {}
        self._last_started: dict[str, datetime] = {}
        self._started = self._stopped = False

    def set_watchlists(
        self,
        watchlists: Iterable[Watchlist],
        run: Callable[[Watchlist], object],
        last_started: Mapping[str, datetime],
    ) -> None:
        """Replaces the watchlists. Runs under way carry on."""
        self._timer.remove_all_jobs()
        self._timer.add_job(lambda: None, _AfterInterval(_CLOCK_CHECK))
        now = datetime.now(UTC)
        for watchlist in watchlists:
            if watchlist.every is None:
                trigger = cron_trigger(str(watchlist.cron), self._zone)
                first = trigger.get_next_fire_time(None, now)
            else:
                trigger = _AfterInterval(watchlist.every)
                known = (last_started.get(watchlist.name), self._last_started.get(watchlist.name))
                last = max((at.astimezone(UTC) for at in known if at), default=None)
                # A start in the future means that the clock was set back since.
                first = max(now, min(last, now) + watchlist.every) if last else now
            arguments = (watchlist.name, partial(run, watchlist))
            self._timer.add_job(self._start_run, trigger, arguments, next_run_time=first)

    def every(self, name: str, interval: timedelta, job: Job) -> None:
        """Runs a critical job at once and then on the interval. The same name replaces it."""
        with self._lock:
            loop = self._loops.setdefault(name, _Loop(interval, job))
            loop.interval, loop.job = interval, job
            loop.wake.set()
            if self._started:
                self._spawn(f"job {name}", partial(self._repeat, name))

    def start(self) -> None:
        with self._lock:
            if self._started or self._stopped:
                return
            self._started = True
            for name in self._loops:
                self._spawn(f"job {name}", partial(self._repeat, name))
        self._timer.start()

    def stop(self, interrupt: Job = lambda: None) -> None:
        """Starts no more runs, calls `interrupt` to hurry those under way, and waits for them."""
        with self._lock:
            stops_timer = self._started and not self._stopped
            self._stopped = True
            for loop in self._loops.values():
                loop.wake.set()
        if stops_timer and self._timer.running:
            self._timer.shutdown()
        interrupt()
        for thread in self._threads.values():
            if thread is not current_thread():
                thread.join()

    def _start_run(self, name: str, job: Job) -> None:
        try:
            with self._lock:
                if self._spawn(f"watchlist {name}", partial(self._call, name, job)):
                    self._last_started[name] = datetime.now(UTC)
                    return
        except RuntimeError as error:  # the system has no thread to give
            self._on_error(name, error)
            return
        if not self._stopped:
            logger.warning("Watchlist {} skips a turn: its last run has not finished", name)

    def _spawn(self, key: str, target: Job) -> bool:
        if self._stopped or (key in self._threads and self._threads[key].is_alive()):
            return False
        thread = Thread(target=target, name=key, daemon=True)
        thread.start()
        self._threads[key] = thread
        return True

    def _repeat(self, name: str) -> None:
        """On the monotonic clock: setting the system's clock back must not suspend the stops."""
        loop = self._loops[name]
        while True:
            loop.wake.clear()
            if self._stopped:
                return
            began = time.monotonic()
            self._call(name, loop.job)
            loop.wake.wait(max(0, began + loop.interval.total_seconds() - time.monotonic()))

    def _call(self, name: str, job: Job) -> None:
        try:
            job()
        except BaseException as error:  # a panic in a Rust extension is not an Exception
            with logger.catch(message="The error handler failed"):
                self._on_error(name, error)
