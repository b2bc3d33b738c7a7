"""Limits that cannot all be meant."""

from decimal import Decimal

from autohedge.domain.money import percent_text, sol_text
from autohedge.domain.units import Size
from autohedge.risk.limits import Limits, Policy

# In each pair the first may not exceed the second.
_ORDERED = (
    ("min_order", "max_order"),
    ("min_order", "max_position"),
    ("min_order", "max_exposure"),
    ("min_stop_distance", "max_stop_distance"),
    ("min_confidence", "full_size_confidence"),
    ("exit_slippage", "max_exit_slippage"),
    ("max_swap_fee", "max_exit_swap_fee"),
    ("max_network_fee", "max_exit_network_fee"),
)
# Checked only where both were written: tightening one cap need not drag its neighbours along.
_NESTED = (
    ("max_order", "max_position"),
    ("max_order", "max_exposure"),
    ("max_position", "max_exposure"),
    ("max_trade_risk", "max_daily_loss"),
    ("max_daily_loss", "max_drawdown"),
)
_MAY_PASS_100_PCT = {"max_daily_turnover", "take_profit", "max_candle_gap"}
_DOLLAR_SETTINGS = {"min_order", "min_liquidity"}
_ABOVE_ZERO = (
    "min_stop_distance",
    "max_daily_loss",
    "max_drawdown",
    "take_profit",
    "trailing_stop",
)
_BELOW_100_PCT = ("max_stop_distance", "max_slippage", "max_exit_slippage", "trailing_stop")
_SPONSORSHIP_LAMPORTS = 10_000_000  # below this balance Jupiter pays the fee unasked


def check_limits(policy: Policy) -> None:
    """Raises ValueError, naming the keys."""
    _check_table("limits", policy.limits)
    for inner, outer in _NESTED:
        if {inner, outer} <= policy.limits.model_fields_set:
            _check_order("limits", policy.limits, inner, outer)
    for token in policy.tokens.values():
        _check_table(f"tokens.{token.symbol}", token.limits)


def _check_table(table: str, limits: Limits) -> None:
    for key in sorted(limits.model_fields_set - _MAY_PASS_100_PCT):
        share = _size(limits, key).share
        if share is not None and share > 1:
            raise ValueError(f"{table}.{key}: {percent_text(share)} is more than 100%")
    for key in _ABOVE_ZERO:
        if 0 in (_size(limits, key).share, _size(limits, key).usd):
            raise ValueError(f"{table}.{key}: must be above zero")
    for key in _BELOW_100_PCT:
        if _size(limits, key).share == 1:
            raise ValueError(f"{table}.{key}: must be below 100%")
    if limits.sol_reserve < _SPONSORSHIP_LAMPORTS:
        raise ValueError(f'{table}.sol_reserve: must be at least "0.01 SOL", to pay for exits')
    for lower, upper in _ORDERED:
        _check_order(table, limits, lower, upper)


def _check_order(table: str, limits: Limits, lower: str, upper: str) -> None:
    low, high = getattr(limits, lower), getattr(limits, upper)
    if isinstance(low, int):  # lamports
        contradicts = low > high
        low, high = sol_text(low), sol_text(high)
    else:
        low, high = _size(limits, lower), _size(limits, upper)
        pairs = ((low.share, high.share), (low.usd, high.usd))
        contradicts = any(a is not None and b is not None and a > b for a, b in pairs)
    if contradicts:
        low, high = (
            str(value) if key in limits.model_fields_set else f"{value} by default"
            for key, value in ((lower, low), (upper, high))
        )
        raise ValueError(f"{table}.{lower} ({low}) is above {upper} ({high}); change one of them")


def _size(limits: Limits, key: str) -> Size:
    value = getattr(limits, key)
    if isinstance(value, Decimal):
        return Size(usd=value) if key in _DOLLAR_SETTINGS else Size(share=value)
    return value if isinstance(value, Size) else Size()
