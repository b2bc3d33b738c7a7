"""The daemon's life: start, run until told to stop, and say what is left unguarded."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from functools import partial

from loguru import logger

from autohedge.agents.wiring import build_desk
from autohedge.config.home import Home
from autohedge.config.secrets import Secrets
from autohedge.config.settings import Settings
from autohedge.daemon.alerts import Alerts
from autohedge.daemon.engine import Engine, open_engine
from autohedge.daemon.scheduler import Scheduler
from autohedge.domain.alerts import Alert, AlertKind
from autohedge.domain.errors import LedgerError
from autohedge.domain.money import dollars_text
from autohedge.execution.home_lock import DAEMON
from autohedge.ledger.records import Run
from autohedge.ledger.retention import prune
from autohedge.market.wiring import build_news
from autohedge.trading.cycle import Cycle
from autohedge.trading.lookout import unprotected_alert
from autohedge.trading.resting import watch_resting_orders
from autohedge.trading.status import status_of

_ONCE_SETTLE_SECONDS = 90  # long enough to see a dropped order expire
_PRUNE_EVERY = timedelta(minutes=5)


class Service:
    def __init__(self, engine: Engine, cycle: Cycle, alerts: Alerts) -> None:
        self.engine = engine
        self.cycle = cycle
        self._alerts = alerts

    def run_once(self) -> list[Run]:
        """The guard goes first, because no entry is allowed on old marks."""
        engine, keeper = self.engine, self.engine.keeper
        if keeper:
            keeper.recover()
        engine.guard.round()
        self._introduce()
        watch_resting_orders(engine.context, engine.broker)
        runs = [self.cycle.run(watchlist) for watchlist in engine.context.settings.watchlist]
        if keeper:
            keeper.settle_for(_ONCE_SETTLE_SECONDS)
        return runs

    @contextmanager
    def running(self) -> Iterator[None]:
        engine, settings = self.engine, self.engine.context.settings
        if keeper := engine.keeper:
            keeper.recover()
        engine.guard.round()
        scheduler = Scheduler(settings.timezone, self._report_error)
        scheduler.every("guard", settings.guard.every, engine.guard.round)
        scheduler.start()
        try:
            if keeper:
                scheduler.every("settlement", keeper.settle_every, keeper.settle)
                scheduler.every("reconciliation", settings.guard.every, keeper.round)
            self._introduce()
            watch = partial(watch_resting_orders, engine.context, engine.broker)
            scheduler.every("resting orders", settings.guard.every, watch)
            scheduler.every("retention", _PRUNE_EVERY, self._prune)
            last_started = engine.ledger.read().run_started_at
            scheduler.set_watchlists(settings.watchlist, self.cycle.run, last_started)
            yield
        finally:
            scheduler.stop(self._interrupt_runs)
            with suppress(LedgerError):
                if alert := unprotected_alert(engine.ledger.read(), "the daemon has stopped"):
                    self._alerts(alert)
            logger.info("Stopped.")

    def _prune(self) -> None:
        context = self.engine.context
        prune(self.engine.ledger, context.clock.now() - context.settings.ledger.keep_history)

    def _interrupt_runs(self) -> None:
        self.cycle.desk.close()
        self.engine.stop_waiting()

    def _introduce(self) -> None:
        context, desk = self.engine.context, self.cycle.desk.label
        settings, books = context.settings, context.store.read()
        status = status_of(settings, books, context.switch.state(), True, desk, context.clock.now())
        logger.info(
            "Trading in {} mode, {}. Desk: {}. Equity {}, of which {} can be invested ({}).",
            settings.mode,
            status.state,
            desk,
            dollars_text(books.equity_usd),
            dollars_text(status.capacity_usd),
            status.capacity_set_by,
        )
        if not settings.watchlist:
            logger.warning("There is no [[watchlist]], so nothing will be bought.")
        for warning in status.warnings:
            logger.warning("{}", warning)

    def _report_error(self, job: str, error: BaseException) -> None:
        if isinstance(error, LedgerError):
            self._alerts(Alert(AlertKind.LEDGER_UNAVAILABLE, f"{job} failed: {error}"))
        else:
            self._alerts.exception(error, job)


@contextmanager
def open_service(
    home: Home, settings: Settings, secrets: Secrets, alerts: Alerts
) -> Iterator[Service]:
    with open_engine(home, settings, secrets, alerts, DAEMON) as engine:
        news = build_news(settings, secrets, engine.context.clock)
        with closing(news), closing(build_desk(settings.agents, secrets, news)) as desk:
            yield Service(engine, Cycle(engine.context, engine.broker, desk), alerts)
