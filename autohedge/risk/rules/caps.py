"""Caps on the size of a buy. They run only on a case that no veto refused."""

from dataclasses import dataclass
from decimal import Decimal

from autohedge.domain.money import BPS, ONE, ZERO
from autohedge.domain.verdicts import Code
from autohedge.risk.subject import Subject


@dataclass(slots=True)
class Cap:
    """Holds while `used_usd + weight × order ≤ limit_usd`."""

    code: Code
    limit_usd: Decimal
    used_usd: Decimal = ZERO
    weight: Decimal = ONE


def room_usd(cap: Cap) -> Decimal:
    """The largest order that the cap allows. Negative if the cap is already passed."""
    return (cap.limit_usd - cap.used_usd) / cap.weight


def order_size(s: Subject) -> Cap:
    return Cap(Code.MAX_ORDER, s.limits.max_order.of(s.equity_usd))


def position_size(s: Subject) -> Cap:
    return Cap(Code.MAX_POSITION, s.limits.max_position.of(s.equity_usd), _held_usd(s))


def group_exposure(s: Subject) -> Cap | None:
    tokens = s.policy.tokens
    group = tokens[s.request.symbol].group
    if group is None:
        return None
    members = [
        usd
        for symbol, usd in s.exposure_usd.items()
        if symbol in tokens and tokens[symbol].group == group
    ]
    limit_usd = s.limits.max_group_exposure.of(s.equity_usd)
    return Cap(Code.MAX_GROUP_EXPOSURE, limit_usd, sum(members, ZERO))


def correlated_exposure(s: Subject) -> Cap | None:
    own, threshold = s.request.symbol, s.limits.correlation_threshold
    correlations = s.facts.correlations
    others = [
        usd
        for symbol, usd in s.exposure_usd.items()
        if symbol != own and correlations.get(symbol, ONE) >= threshold
    ]
    if not any(others):
        return None  # a token that moves alone is for max_position to cap
    limit_usd = s.limits.max_correlated_exposure.of(s.equity_usd)
    return Cap(Code.MAX_CORRELATED_EXPOSURE, limit_usd, sum(others, _held_usd(s)))


def total_exposure(s: Subject) -> Cap:
    return Cap(Code.MAX_EXPOSURE, s.limits.max_exposure.of(s.equity_usd), _total_usd(s))


def free_cash(s: Subject) -> Cap:
    spendable_usd = s.account.cash_usd - s.limits.cash_reserve.of(s.equity_usd)
    promised = [each.value_usd for each in s.account.buys_in_flight]
    return Cap(Code.CASH_RESERVE, spendable_usd, sum(promised, ZERO))


def pool_share(s: Subject) -> Cap:
    """On the whole position, because all of it has to leave through the same pool."""
    limit_usd = (s.facts.liquidity_usd or ZERO) * s.limits.max_pool_share
    return Cap(Code.MAX_POOL_SHARE, limit_usd, _held_usd(s))


def trade_risk(s: Subject) -> Cap:
    return Cap(Code.MAX_TRADE_RISK, s.limits.max_trade_risk.of(s.equity_usd), ZERO, _stop(s))


def loss_budget(s: Subject) -> Cap:
    """If every stop filled a gap below its price, the day would still be within its limit."""
    gap = s.limits.gap_allowance
    lost_usd = s.account.day_baseline_usd - s.equity_usd
    at_risk_usd = s.at_stops_usd + gap * _total_usd(s)
    limit_usd = s.limits.max_daily_loss.of(s.account.opening_equity_usd)
    return Cap(Code.LOSS_BUDGET, limit_usd, lost_usd + at_risk_usd, _stop(s) + gap)


def daily_turnover(s: Subject) -> Cap:
    limit_usd = s.limits.max_daily_turnover.of(s.equity_usd)
    return Cap(Code.MAX_DAILY_TURNOVER, limit_usd, s.account.turnover_today_usd)


def confidence(s: Subject) -> Cap | None:
    """A desk that doubts itself gets that much less of the largest order."""
    share, full = Decimal(s.request.confidence_pct) / 100, s.limits.full_size_confidence
    if share >= full:
        return None
    return Cap(Code.LOW_CONFIDENCE, order_size(s).limit_usd * share / full)


def _held_usd(s: Subject) -> Decimal:
    return s.exposure_usd.get(s.request.symbol, ZERO)


def _total_usd(s: Subject) -> Decimal:
    return sum(s.exposure_usd.values(), ZERO)


def _stop(s: Subject) -> Decimal:
    return (s.request.stop_distance_bps or BPS) / BPS
