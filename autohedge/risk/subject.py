"""A case with the figures that several rules share worked out once."""

from dataclasses import dataclass
from decimal import Decimal

from autohedge.domain.money import ZERO
from autohedge.risk.case import Account, Case, Request, TokenFacts, equity_usd
from autohedge.risk.limits import Limits, Policy


@dataclass(slots=True)
class Subject:
    request: Request
    account: Account
    facts: TokenFacts
    policy: Policy
    limits: Limits  # with the requested token's overrides
    equity_usd: Decimal
    exposure_usd: dict[str, Decimal]  # by symbol; orders in flight count everywhere
    at_stops_usd: Decimal  # what would be lost if every stop filled at its price


def subject_of(case: Case, policy: Policy) -> Subject:
    request, account, facts = case
    exposure_usd: dict[str, Decimal] = {}
    at_stops_usd = ZERO
    for symbol, value_usd, stop_distance in account.positions + account.buys_in_flight:
        exposure_usd[symbol] = exposure_usd.get(symbol, ZERO) + value_usd
        at_stops_usd += value_usd * stop_distance
    limits, equity = policy.limits_for(request.symbol), equity_usd(account)
    return Subject(request, account, facts, policy, limits, equity, exposure_usd, at_stops_usd)
