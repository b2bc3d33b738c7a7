"""Puts the real parts together for whoever holds a home's lock."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from autohedge.config.home import Home
from autohedge.config.secrets import Secrets
from autohedge.config.settings import Settings
from autohedge.domain.alerts import Alerter
from autohedge.domain.clock import SystemClock
from autohedge.domain.errors import BadInputError
from autohedge.execution.executor import Executor
from autohedge.execution.home_lock import hold_home
from autohedge.execution.paper import PaperVenue
from autohedge.execution.switch import KillSwitch
from autohedge.ledger.sqlite import Ledger
from autohedge.market.wiring import build_jupiter, build_market
from autohedge.trading.account import open_ledger
from autohedge.trading.broker import Broker
from autohedge.trading.context import Context
from autohedge.trading.guard import Guard


@dataclass(frozen=True)
class Engine:
    context: Context
    ledger: Ledger
    broker: Broker
    guard: Guard
    stop_waiting: Callable[[], None]  # wakes entries that are queued for a request

    def guard_until(self, is_over: Callable[[], bool]) -> None:
        """For a command that sells while no daemon runs."""
        while not is_over():
            self.guard.round()
            if not is_over():
                time.sleep(self.context.settings.guard.every.total_seconds())


@contextmanager
def open_engine(
    home: Home, settings: Settings, secrets: Secrets, alert: Alerter, holder: str
) -> Iterator[Engine]:
    """Raises HomeBusyError if another process is trading this home."""
    clock, switch = SystemClock(), KillSwitch(home.path)
    if settings.mode == "live":
        raise BadInputError('mode: only "paper" is available')
    with ExitStack() as stack:
        stack.enter_context(hold_home(home.path, holder, settings.mode))
        ledger = stack.enter_context(open_ledger(home, settings, clock.now()))
        jupiter = stack.enter_context(closing(build_jupiter(settings, secrets)))
        market = stack.enter_context(closing(build_market(settings, jupiter, clock)))
        venue = PaperVenue(jupiter, settings.paper.network_fee, ledger, switch, clock, alert)
        executor = Executor(venue, ledger, clock)
        context = Context(settings, clock, ledger, market, executor, switch, alert)
        broker = Broker(context)
        yield Engine(context, ledger, broker, Guard(context, broker), market.close)
