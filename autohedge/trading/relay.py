"""Leaves a command's proposals for the running daemon, since only the lock's holder may trade."""

from dataclasses import replace
from datetime import timedelta

from autohedge.domain.orders import Order
from autohedge.domain.proposals import OrderType, Proposal
from autohedge.ledger.records import Run
from autohedge.trading.broker import Broker

_NO_TIME = timedelta(microseconds=1)  # zero would mean the default time in force


class Relay(Broker):
    """Every proposal rests in the ledger, where the daemon's next round finds and judges it."""

    def submit(self, proposal: Proposal, run: Run) -> Order | None:
        if proposal.order_type is OrderType.MARKET:
            limits = self._context.settings.policy.limits_for(proposal.symbol)
            until_stale = run.time + limits.max_proposal_age - self._context.clock.now()
            proposal = replace(proposal, time_in_force=max(until_stale, _NO_TIME))
        return super().submit(proposal, run)

    def rests(self, proposal: Proposal) -> bool:
        return True
