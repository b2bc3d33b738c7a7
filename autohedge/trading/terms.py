"""Completes a proposal's exits from the config."""

from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

from autohedge.domain.money import BPS
from autohedge.domain.proposals import Proposal, Side
from autohedge.risk.limits import Limits

_LONGEST_HOLD = timedelta(days=3_650)


def with_default_exits(proposal: Proposal, limits: Limits) -> Proposal:
    """Where both the desk and the operator set an exit, the tighter holds."""
    if proposal.side is Side.SELL:
        return proposal
    # Any nearer or sooner, and the desk's exit would be a sale that skips its minimum hold.
    nearest_bps = int(limits.min_stop_distance * BPS)
    time_limits = [limits.time_limit] if limits.time_limit else []
    if proposal.time_limit and timedelta(0) < proposal.time_limit <= _LONGEST_HOLD:
        time_limits.append(max(proposal.time_limit, limits.min_hold))
    return replace(
        proposal,
        take_profit_bps=_tighter(proposal.take_profit_bps, limits.take_profit, nearest_bps),
        trailing_stop_bps=_tighter(proposal.trailing_stop_bps, limits.trailing_stop, nearest_bps),
        time_limit=min(time_limits, default=None),
    )


def _tighter(proposed_bps: int | None, configured: Decimal | None, nearest_bps: int) -> int | None:
    distances_bps = [int(configured * BPS)] if configured else []
    if proposed_bps and proposed_bps > 0:
        distances_bps.append(max(proposed_bps, nearest_bps))
    return min(distances_bps, default=None)
