"""Everything that a verdict depends on. A stored case can be judged again, with no other input."""

from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

from autohedge.domain.money import ZERO
from autohedge.domain.orders import Cause
from autohedge.domain.proposals import OrderType, Side
from autohedge.domain.states import TradingState

DUST_USD = Decimal("0.50")  # a holding worth less takes no position slot


class Request(NamedTuple):
    side: Side
    symbol: str
    usd: Decimal
    stop_distance_bps: int | None = None
    cause: Cause = Cause.DESK
    confidence_pct: int = 100
    risk_score: int = 0
    order_type: OrderType = OrderType.MARKET
    trigger_price_usd: Decimal | None = None


class Exposure(NamedTuple):
    """A position, or a buy in flight."""

    symbol: str
    value_usd: Decimal
    stop_distance: Decimal  # as a share of the value


class Account(NamedTuple):
    cash_usd: Decimal  # as booked: it still holds what buys in flight will spend
    positions: tuple[Exposure, ...]
    opening_equity_usd: Decimal
    day_baseline_usd: Decimal  # the equity at which today's loss is zero
    peak_equity_usd: Decimal
    buys_in_flight: tuple[Exposure, ...] = ()
    trades_today: int = 0  # this and the turnover include orders in flight
    turnover_today_usd: Decimal = ZERO
    state: TradingState = TradingState.ACTIVE
    breakers: tuple[str, ...] = ()
    unpriced: tuple[str, ...] = ()  # held symbols, or USDC, with no current price
    gas_lamports: int | None = None  # None where no SOL is needed, as on paper


class TokenFacts(NamedTuple):
    """About the requested token. None is unknown, and refuses an entry, unless noted."""

    price_age: timedelta | None
    price_unchanged_for: timedelta | None
    candle_gap: Decimal | None  # of the price from the last close, as a share
    proposal_age: timedelta
    price_move: Decimal | None  # since the desk saw the price, as a share
    liquidity_usd: Decimal | None
    verified: bool | None
    token_age: timedelta | None
    powers: tuple[str, ...] | None
    sellable: bool | None
    correlations: Mapping[str, Decimal]  # by held symbol; a missing one counts as correlated
    sellable_usd: Decimal  # booked, less sales in flight
    since_buy: timedelta | None  # for these three, None is never
    since_stop: timedelta | None
    since_same_proposal: timedelta | None
    unsettled: bool
    exit_pending: bool
    books_differ: bool


HARMLESS = TokenFacts(
    price_age=timedelta(0),
    price_unchanged_for=timedelta(0),
    candle_gap=ZERO,
    proposal_age=timedelta(0),
    price_move=ZERO,
    liquidity_usd=Decimal(10**15),
    verified=True,
    token_age=timedelta(days=36_500),
    powers=(),
    sellable=True,
    correlations={},
    sellable_usd=ZERO,
    since_buy=None,
    since_stop=None,
    since_same_proposal=None,
    unsettled=False,
    exit_pending=False,
    books_differ=False,
)
"""Facts that no rule objects to, for questions about the limits alone. Never for a real order."""


class Case(NamedTuple):
    request: Request
    account: Account
    facts: TokenFacts


def equity_usd(account: Account) -> Decimal:
    return sum([position.value_usd for position in account.positions], account.cash_usd)
