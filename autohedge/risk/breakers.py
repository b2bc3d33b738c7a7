"""Conditions that pause entries until a person, or the next day, clears them."""

from decimal import Decimal
from typing import NamedTuple

from autohedge.domain.money import ONE, ZERO, cents_text, percent_text
from autohedge.domain.verdicts import Code, Reason
from autohedge.risk.limits import Breaker, Limits


class Vitals(NamedTuple):
    equity_usd: Decimal
    opening_equity_usd: Decimal
    day_baseline_usd: Decimal
    peak_equity_usd: Decimal
    losing_streak: int
    failure_streak: int
    usdc_price_usd: Decimal | None  # a missing price trips nothing


def tripped(vitals: Vitals, limits: Limits) -> dict[Breaker, Reason]:
    equity, opening, baseline, peak, losses, failures, usdc_price = vitals
    reasons = {
        Breaker.DAILY_LOSS: daily_loss(equity, opening, baseline, limits),
        Breaker.DRAWDOWN: drawdown(equity, peak, limits),
        Breaker.LOSING_STREAK: _streak(Code.MAX_LOSING_STREAK, limits.max_losing_streak, losses),
        Breaker.FAILURE_STREAK: _streak(
            Code.MAX_FAILURE_STREAK, limits.max_failure_streak, failures
        ),
        Breaker.USDC_DEPEG: None if usdc_price is None else depeg(usdc_price, limits),
    }
    return {breaker: reason for breaker, reason in reasons.items() if reason}


def daily_loss(
    equity_usd: Decimal, opening_usd: Decimal, baseline_usd: Decimal, limits: Limits
) -> Reason | None:
    limit_usd = limits.max_daily_loss.of(opening_usd)
    return _loss(Code.MAX_DAILY_LOSS, limit_usd, baseline_usd - equity_usd)


def drawdown(equity_usd: Decimal, peak_usd: Decimal, limits: Limits) -> Reason | None:
    return _loss(Code.MAX_DRAWDOWN, limits.max_drawdown.of(peak_usd), peak_usd - equity_usd)


def depeg(usdc_price_usd: Decimal, limits: Limits) -> Reason | None:
    off_peg = abs(usdc_price_usd - ONE)
    if off_peg > limits.max_usdc_depeg:
        return Reason(Code.USDC_DEPEG, percent_text(limits.max_usdc_depeg), percent_text(off_peg))
    return None


def _loss(code: Code, limit_usd: Decimal, lost_usd: Decimal) -> Reason | None:
    # An empty account has a limit of zero, and has lost nothing.
    if lost_usd >= limit_usd and lost_usd > ZERO:
        return Reason(code, cents_text(limit_usd), cents_text(lost_usd))
    return None


def _streak(code: Code, limit: int, streak: int) -> Reason | None:
    return Reason(code, str(limit), str(streak)) if streak >= limit else None
