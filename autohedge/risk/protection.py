"""When a position must be sold. None of it needs a model, and a stop only ever rises."""

from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from autohedge.domain.money import BPS, ONE
from autohedge.domain.orders import Cause
from autohedge.domain.proposals import Proposal


class Protection(NamedTuple):
    stop_usd: Decimal
    take_profit_usd: Decimal | None = None
    trailing_stop_bps: int | None = None
    exit_by: datetime | None = None
    trailed: bool = False  # the trailing stop has overtaken the first one


def price_below(price_usd: Decimal, distance_bps: int) -> Decimal:
    return price_usd * (ONE - distance_bps / BPS)


def protect(
    proposal: Proposal, fill_price_usd: Decimal, now: datetime, earlier: Protection | None
) -> Protection:
    """For a buy. Adding to a position keeps the tighter of each of its exits."""
    stop_usd = price_below(fill_price_usd, proposal.stop_distance_bps or 0)
    target_bps, time_limit = proposal.take_profit_bps, proposal.time_limit
    target_usd = price_below(fill_price_usd, -target_bps) if target_bps else None
    exit_by = now + time_limit if time_limit else None
    if earlier is None:
        return Protection(stop_usd, target_usd, proposal.trailing_stop_bps, exit_by)
    return Protection(
        max(stop_usd, earlier.stop_usd),
        min(filter(None, (target_usd, earlier.take_profit_usd)), default=None),
        min(filter(None, (proposal.trailing_stop_bps, earlier.trailing_stop_bps)), default=None),
        min(filter(None, (exit_by, earlier.exit_by)), default=None),
        earlier.trailed,
    )


def tighten(protection: Protection, price_usd: Decimal, distance_bps: int) -> Protection:
    return protection._replace(
        stop_usd=max(protection.stop_usd, price_below(price_usd, distance_bps))
    )


def trail(protection: Protection, price_usd: Decimal) -> Protection:
    if not protection.trailing_stop_bps:
        return protection
    stop_usd = price_below(price_usd, protection.trailing_stop_bps)
    if stop_usd > protection.stop_usd:
        return protection._replace(stop_usd=stop_usd, trailed=True)
    return protection


def due_exit(protection: Protection, price_usd: Decimal | None, now: datetime) -> Cause | None:
    """A missing price is no reason to trade: only the time limit works without one."""
    if price_usd is not None and price_usd <= protection.stop_usd:
        return Cause.TRAILING_STOP if protection.trailed else Cause.STOP_LOSS
    # Before the target, whose sale waits for a good quote.
    if protection.exit_by is not None and now >= protection.exit_by:
        return Cause.TIME_LIMIT
    if price_usd and protection.take_profit_usd and price_usd >= protection.take_profit_usd:
        return Cause.TAKE_PROFIT
    return None
