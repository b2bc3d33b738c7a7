"""A case with the figures that several rules share worked out once."""

from dataclasses import dataclass
from decimal import Decimal

from autohedge.risk.case import Account, Case, Exposure, Request, TokenFacts, equity_usd
from autohedge.risk.limits import Limits, Policy


@dataclass(slots=True)
class Subject:
    request: Request
    account: Account
    facts: TokenFacts
    policy: Policy
    limits: Limits  # with the requested token's overrides
    equity_usd: Decimal
    exposures: tuple[Exposure, ...]  # orders in flight count everywhere


def subject_of(case: Case, policy: Policy) -> Subject:
    request, account, facts = case
    return Subject(
        request,
        account,
        facts,
        policy,
        policy.limits_for(request.symbol),
        equity_usd(account),
        account.positions + account.buys_in_flight,
    )
