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
    time_limits = [
        span
        for span in (proposal.time_limit, limits.time_limit)
        if span and timedelta(0) < span <= _LONGEST_HOLD
    ]
    return replace(
        proposal,
        take_profit_bps=_tighter(proposal.take_profit_bps, limits.take_profit),
        trailing_stop_bps=_tighter(proposal.trailing_stop_bps, limits.trailing_stop),
        time_limit=min(time_limits, default=None),
    )


def _tighter(proposed_bps: int | None, configured: Decimal | None) -> int | None:
    both = (proposed_bps, int(configured * BPS) if configured else None)
    return min((bps for bps in both if bps and bps > 0), default=None)
