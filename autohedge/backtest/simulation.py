"""Runs the daemon's own cycle and guard over a tape, on a clock that the tape sets."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta

from loguru import logger

from autohedge.backtest import path
from autohedge.backtest.market import HistoricMarket
from autohedge.backtest.results import Score
from autohedge.backtest.tape import Step, Tape, check_aligned
from autohedge.backtest.timetable import Timetable
from autohedge.config.settings import Settings
from autohedge.domain.alerts import Alert
from autohedge.domain.clock import ManualClock
from autohedge.domain.desk import Desk
from autohedge.domain.states import TradingState
from autohedge.execution.executor import Executor
from autohedge.execution.paper import PaperVenue
from autohedge.ledger.baselines import open_books
from autohedge.ledger.records import Record
from autohedge.ledger.store import MemoryStore
from autohedge.market.candles import Candles
from autohedge.risk.limits import Breaker
from autohedge.trading.broker import Broker
from autohedge.trading.context import Context
from autohedge.trading.controls import resume_breaker
from autohedge.trading.cycle import Cycle
from autohedge.trading.guard import Guard
from autohedge.trading.resting import watch_resting_orders

_LAST_MOMENT = timedelta(milliseconds=1)  # a close belongs to the day that its candle was in


@dataclass(frozen=True)
class Scenario:
    start: datetime | None = None
    end: datetime | None = None
    stress: bool = False  # a stop fills at its candle's low
    resume_after: timedelta | None = None  # when an operator would clear a breaker, if ever


class _SwitchLeftAlone:
    def state(self) -> TradingState:
        return TradingState.ACTIVE

    def sending(self) -> AbstractContextManager[TradingState]:
        return nullcontext(TradingState.ACTIVE)

    def finish_flattening(self) -> None:
        """It never starts to."""


def _tell_nobody(alert: Alert) -> None:
    """The history has what an operator would have been told."""


class Simulation:
    """`candles` is by symbol, and has every allowed token. `keep` is handed the history."""

    def __init__(
        self,
        settings: Settings,
        candles: Mapping[str, Candles],
        desk: Desk,
        scenario: Scenario,
        keep: Callable[[list[Record]], None],
    ) -> None:
        symbols = {token.mint: token.symbol for token in settings.policy.tokens.values()}
        check_aligned({symbol: candles[symbol] for symbol in symbols.values()})
        by_mint = {mint: candles[symbol] for mint, symbol in symbols.items()}
        self.tape = Tape(by_mint, scenario.start, scenario.end)
        self.books = open_books(self.tape.start, settings.timezone, settings.paper.cash)
        self.score = Score(self.books.equity_usd)
        self.candles_played = 0

        clock, switch = ManualClock(self.tape.start), _SwitchLeftAlone()
        store = MemoryStore(self.books, keep)
        market = self._market = HistoricMarket(self.tape, symbols, settings.backtest, clock)
        venue = PaperVenue(market, settings.paper.network_fee, store, switch, clock, _tell_nobody)
        executor = Executor(venue, store, clock)
        self._context = Context(settings, clock, store, market, executor, switch, _tell_nobody)
        self._broker = Broker(self._context)
        self._guard = Guard(self._context, self._broker)
        self._cycle = Cycle(self._context, self._broker, desk)
        self._timetable = Timetable(settings, self.tape.start)
        self._scenario = scenario

    def run(self, on_step: Callable[[], object] = lambda: None) -> None:
        logger.disable("autohedge")  # its lines would read as if they were happening now
        try:
            before = None
            for step in self.tape:
                self._play(step, before)
                before = step
                on_step()
        finally:
            logger.enable("autohedge")

    def _play(self, step: Step, before: Step | None) -> None:
        self._open(step, before)
        self._cross(step)
        closes_usd = {mint: bar.close for mint, bar in step.playing.items()}
        self._visit(step.end - _LAST_MOMENT, closes_usd)
        self.candles_played += len(closes_usd)

    def _open(self, step: Step, before: Step | None) -> None:
        """The desk sees the last closes, and deals at the new opens."""
        self._market.begin(step)
        unbroken = before and (before.end, before.playing.keys()) == (
            step.start,
            step.closed.keys(),
        )
        if not unbroken or step.start >= self.books.day.ends_at:
            self._market.show({mint: bar.close for mint, bar in step.closed.items()})
            self._guard_round()
        if self.books.breakers:
            self._resume(step.start)
        for watchlist in self._timetable.take_due(step.start):
            self._cycle.run(watchlist)

    def _cross(self, step: Step) -> None:
        books, bars, quarter = self.books, step.playing, (step.end - step.start) / 4
        stress = self._scenario.stress
        if not stress and (prices := path.gapped(books, bars)):
            self._visit(step.start, prices)
        if books.open_orders and (prices := path.triggering(books, bars)):
            self._visit(step.start + quarter, prices)
        if books.open_orders:
            watch_resting_orders(self._context, self._broker)
        if prices := path.falling(books, bars, self._context.settings.limits, stress):
            self._visit(step.start + 2 * quarter, prices)
        if prices := path.rising(books, bars, step.start):
            self._visit(step.start + 3 * quarter, prices)

    def _visit(self, time: datetime, prices_usd: path.Prices) -> None:
        self._market.move(time, prices_usd)
        self._guard_round()

    def _guard_round(self) -> None:
        self._guard.round()
        books = self.books
        self.score.observe(
            self._context.clock.now(), books.equity_usd, books.day.opening_equity_usd
        )

    def _resume(self, now: datetime) -> None:
        """The daily breaker is left to the next day, and any other until its sales are made."""
        wait, books = self._scenario.resume_after, self.books
        if wait is None or any(position.is_being_sold for position in books.positions.values()):
            return
        for breaker, trip in list(books.breakers.items()):
            if breaker is not Breaker.DAILY_LOSS and now - trip.time >= wait:
                resume_breaker(self._context.store, breaker, now)
