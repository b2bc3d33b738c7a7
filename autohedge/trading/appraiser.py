"""Decides what a holding is worth. A price that is missing or outlying is put to a real quote."""

from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from autohedge.domain.errors import NoRouteError, ServiceError
from autohedge.domain.market import Lane, Price
from autohedge.domain.money import BPS, ONE
from autohedge.domain.tokens import USDC, WELL_KNOWN, Amount
from autohedge.ledger.books import Position
from autohedge.risk.breakers import depeg
from autohedge.risk.case import DUST_USD
from autohedge.risk.exit_plan import MOST_PIECES
from autohedge.risk.limits import Limits
from autohedge.trading.context import Context

_ROUNDS_BETWEEN_QUOTES = 3  # for a doubt that lasts, so that it cannot spend the exits' requests
_PEG_TEST = Amount(USDC.mint, 1_000 * 10**USDC.decimals)
_PEG_YARDSTICK = WELL_KNOWN["USDT"]


class Mark(NamedTuple):
    usd: Decimal | None  # None keeps the last mark
    priced: bool  # False blocks entries


class _Doubt(NamedTuple):
    feed_usd: Decimal | None
    next_quote_at: datetime
    priced: bool


class Appraiser:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._doubts: dict[str, _Doubt] = {}

    def mark(self, position: Position, price: Price | None, now: datetime) -> Mark:
        limits = self._context.settings.policy.limits_for(position.token.symbol)
        feed_usd = price.usd if price and is_current(price, limits, now) else None
        if feed_usd is not None and _near(feed_usd, position.mark_usd, limits.outlier_move):
            self._doubts.pop(position.token.mint, None)
            return Mark(feed_usd, True)
        if position.value_usd < DUST_USD:
            return Mark(feed_usd, feed_usd is not None)
        return self._mark_by_quote(position, feed_usd, limits, now)

    def usdc_price(self, price: Price | None, tripped: bool) -> Decimal | None:
        """The feed's word is enough that the peg holds, and not that it is lost."""
        limits = self._context.settings.limits
        if price is None or tripped or not depeg(price.usd, limits):
            return price.usd if price else None
        try:
            quote = self._context.executor.venue.quote(
                _PEG_TEST, _PEG_YARDSTICK.mint, int(limits.max_slippage * BPS), Lane.EXIT
            )
        except ServiceError:
            return None
        return _PEG_YARDSTICK.whole(quote.receive.raw) / USDC.whole(_PEG_TEST.raw)

    def _mark_by_quote(
        self, position: Position, feed_usd: Decimal | None, limits: Limits, now: datetime
    ) -> Mark:
        doubt = self._doubts.get(position.token.mint)
        if doubt and now < doubt.next_quote_at and _no_news(feed_usd, doubt.feed_usd, limits):
            return Mark(None, doubt.priced)
        try:
            quoted_usd = self._sale_price(position, limits)
        except ServiceError:
            return Mark(None, False)
        if feed_usd and quoted_usd and _near(quoted_usd, feed_usd, limits.max_quote_gap):
            return Mark(feed_usd, True)
        priced = feed_usd is not None and quoted_usd is not None
        next_quote_at = now + _ROUNDS_BETWEEN_QUOTES * self._context.settings.guard.every
        self._doubts[position.token.mint] = _Doubt(feed_usd, next_quote_at, priced)
        return Mark(quoted_usd, priced)

    def _sale_price(self, position: Position, limits: Limits) -> Decimal | None:
        """A pool that cannot take the whole holding may still price a piece of it."""
        for amount_raw in (position.amount_raw, position.amount_raw // MOST_PIECES or 1):
            holding = Amount(position.token.mint, amount_raw)
            try:
                quote = self._context.executor.appraise(holding, int(limits.exit_slippage * BPS))
            except NoRouteError:
                continue
            if quote.spend == holding and quote.receive.mint == USDC.mint and quote.receive.raw > 0:
                return USDC.whole(quote.receive.raw) / position.token.whole(amount_raw)
        return None


def is_current(price: Price, limits: Limits, now: datetime) -> bool:
    return (
        now - price.traded_at <= limits.max_price_age
        and now - price.changed_at <= limits.max_price_frozen
    )


def _near(price_usd: Decimal, reference_usd: Decimal, share: Decimal) -> bool:
    return abs(price_usd / reference_usd - ONE) <= share


def _no_news(feed_usd: Decimal | None, earlier_usd: Decimal | None, limits: Limits) -> bool:
    if feed_usd is None or earlier_usd is None:
        return feed_usd == earlier_usd
    return _near(feed_usd, earlier_usd, limits.outlier_move)
