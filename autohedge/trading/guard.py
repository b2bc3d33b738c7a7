"""Marks positions, trips breakers and fires exits, on its own timer and with no model."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal

from loguru import logger

from autohedge.domain.alerts import Alert, AlertKind
from autohedge.domain.errors import ServiceError
from autohedge.domain.market import Lane, Price
from autohedge.domain.orders import Cause
from autohedge.domain.states import TradingState
from autohedge.domain.tokens import USDC
from autohedge.ledger.baselines import turn_day
from autohedge.ledger.books import Books, Position, Trip
from autohedge.ledger.order_book import cancel_resting
from autohedge.ledger.records import EquityMark, Event
from autohedge.risk.breakers import Vitals, tripped
from autohedge.risk.case import DUST_USD
from autohedge.risk.exit_plan import ExitPlan
from autohedge.risk.limits import Breaker
from autohedge.risk.protection import due_exit, trail
from autohedge.trading.appraiser import Appraiser, Mark
from autohedge.trading.broker import Broker
from autohedge.trading.context import Context
from autohedge.trading.lookout import Lookout

_NO_MARK = Mark(None, True)  # for a position opened since the prices were read


class Guard:
    def __init__(self, context: Context, broker: Broker) -> None:
        self._context = context
        self._broker = broker
        self._appraiser = Appraiser(context)
        self._lookout = Lookout(context)

    def round(self) -> None:
        context = self._context
        context.executor.forget_appraisals()
        prices, marks, usdc_price_usd = self._appraise(context.store.read())
        with context.store.edit() as books:
            now, switch = context.clock.now(), context.switch.state()
            books.timezone = context.settings.timezone.key
            turn_day(books, now)
            self._broker.drop_orphans(books)
            _apply_marks(books, marks, usdc_price_usd, now)
            alerts = self._trip_breakers(books, usdc_price_usd, now)
            if switch is not TradingState.ACTIVE:
                cancel_resting(books, "by the kill switch")
            due = (
                [] if switch is TradingState.KILLED else self._due_exits(books, marks, switch, now)
            )
            self._record(books, prices, now)
            books.guarded_at = now
        for alert in alerts:
            context.alert(alert)
        for position in due:
            self._broker.exit(position.token.mint)
        books = context.store.read() if due else books
        if switch is TradingState.FLATTENING and is_flat(books):
            context.switch.finish_flattening()
            switch = context.switch.state()
        self._lookout.report(books, switch, now)

    def _appraise(
        self, books: Books
    ) -> tuple[Mapping[str, Price], dict[str, Mark], Decimal | None]:
        context = self._context
        allowed = [token.mint for token in context.settings.policy.tokens.values()]
        try:
            prices = context.market.prices({USDC.mint, *books.positions, *allowed}, Lane.GUARD)
        except ServiceError as error:
            logger.warning("No prices this round: {}", error)
            prices = {}
        now = context.clock.now()
        marks = {
            mint: self._appraiser.mark(position, prices.get(mint), now)
            for mint, position in books.positions.items()
        }
        off_peg = Breaker.USDC_DEPEG in books.breakers
        return prices, marks, self._appraiser.usdc_price(prices.get(USDC.mint), off_peg)

    def _trip_breakers(
        self, books: Books, usdc_price_usd: Decimal | None, now: datetime
    ) -> list[Alert]:
        limits, equity_usd = self._context.settings.limits, books.equity_usd
        books.peak_equity_usd = max(books.peak_equity_usd, equity_usd)
        vitals = Vitals(
            equity_usd,
            books.day.opening_equity_usd,
            books.day.baseline_usd,
            books.peak_equity_usd,
            books.losing_streak,
            books.failure_streak,
            usdc_price_usd,
        )
        alerts = []
        for breaker, reason in tripped(vitals, limits).items():
            if breaker not in books.breakers:
                books.breakers[breaker] = Trip(now, reason)
                books.journal.append(Event(now, "breaker_tripped", f"{breaker}: {reason}"))
                effect = " and everything is being sold" if breaker in limits.sell_all_on else ""
                message = f"The {breaker} breaker tripped ({reason}). Entries are paused{effect}."
                alerts.append(Alert(AlertKind.BREAKER_TRIPPED, message, breaker))
        return alerts

    def _due_exits(
        self, books: Books, marks: Mapping[str, Mark], switch: TradingState, now: datetime
    ) -> list[Position]:
        """Plans any new exits, and returns those to try now, the least stuck first."""
        due = []
        for mint, position in books.positions.items():
            if position.exit_plan is None:
                price_usd = marks.get(mint, _NO_MARK).usd
                cause = due_exit(position.protection, price_usd, now)
                if cause := cause or self._sell_all_cause(books, position, switch):
                    position.exit_plan = ExitPlan(cause)
            if (plan := position.exit_plan) and _is_worth_trying(position, plan, now):
                due.append((plan.failures, position))
        return [position for _, position in sorted(due, key=lambda each: each[0])]

    def _sell_all_cause(
        self, books: Books, position: Position, switch: TradingState
    ) -> Cause | None:
        if switch is TradingState.FLATTENING:
            return Cause.FLATTEN
        for breaker, trip in books.breakers.items():
            # This takes in a buy that landed after the trip, and spares what the operator added.
            if (
                breaker in self._context.settings.limits.sell_all_on
                and position.opened_at <= trip.time
            ):
                return Cause.BREAKER
        return None

    def _record(self, books: Books, prices: Mapping[str, Price], now: datetime) -> None:
        settings = self._context.settings
        if books.recorded_at and abs(now - books.recorded_at) < settings.guard.record_every:
            return
        held = books.positions.values()
        prices_usd = {
            token.symbol: prices[token.mint].usd
            for token in settings.policy.tokens.values()
            if token.mint in prices
        }
        books.recorded_at = now
        books.journal.append(
            EquityMark(
                now,
                books.equity_usd,
                books.cash_usd,
                books.contributed_usd,
                books.day_pnl_usd,
                settings.limits.max_daily_loss.of(books.day.opening_equity_usd),
                prices_usd | {position.token.symbol: position.mark_usd for position in held},
                {position.token.symbol: position.protection.stop_usd for position in held},
            )
        )


def is_flat(books: Books) -> bool:
    return not books.in_flight and all(map(is_abandoned_dust, books.positions.values()))


def is_abandoned_dust(position: Position) -> bool:
    """Dust gets one try, because it may be too small to have a route."""
    plan = position.exit_plan
    return plan is not None and plan.failures > 0 and position.value_usd < DUST_USD


def _is_worth_trying(position: Position, plan: ExitPlan, now: datetime) -> bool:
    return (plan.retry_at is None or now >= plan.retry_at) and not is_abandoned_dust(position)


def _apply_marks(
    books: Books, marks: Mapping[str, Mark], usdc_price_usd: Decimal | None, now: datetime
) -> None:
    if usdc_price_usd is not None:
        books.usdc_priced_at = now
    for mint, mark in marks.items():
        if position := books.positions.get(mint):
            position.priced_at = now if mark.priced else None
            if mark.usd is not None:
                position.mark_usd = mark.usd
                position.protection = trail(position.protection, mark.usd)
