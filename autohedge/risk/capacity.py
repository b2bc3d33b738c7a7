"""How much the limits leave room for, worked out by the rules that judge real orders."""

from decimal import Decimal

from autohedge.domain.money import ONE, ZERO, floor_cents
from autohedge.domain.proposals import Side
from autohedge.domain.verdicts import Code
from autohedge.risk.case import HARMLESS, Account, Case, Request, equity_usd
from autohedge.risk.engine import entry_caps
from autohedge.risk.limits import Policy
from autohedge.risk.rules.caps import Cap, room_usd
from autohedge.risk.subject import subject_of

TYPICAL_STOP_BPS = 500


def caps_on(symbol: str, account: Account, policy: Policy) -> list[Cap]:
    """For a buy of an allowed token with a typical stop, a deep pool and no correlation."""
    request = Request(Side.BUY, symbol, ONE, TYPICAL_STOP_BPS)
    correlations = {each.symbol: -ONE for each in account.positions + account.buys_in_flight}
    facts = HARMLESS._replace(correlations=correlations)
    return entry_caps(subject_of(Case(request, account, facts), policy))


def headroom_usd(symbol: str, account: Account, policy: Policy) -> Decimal:
    return floor_cents(max(ZERO, min(map(room_usd, caps_on(symbol, account, policy)))))


def capacity(account: Account, policy: Policy) -> tuple[Decimal, Code]:
    """The most that this equity could have invested at the start of a day, and what sets it."""
    equity = equity_usd(account)
    flat = Account(equity, (), equity, equity, equity)
    rooms = [
        {cap.code: room_usd(cap) for cap in caps_on(symbol, flat, policy)}
        for symbol in policy.tokens
    ]
    if not rooms:
        return ZERO, Code.TOKEN_NOT_ALLOWED
    largest = sorted((room[Code.MAX_POSITION] for room in rooms), reverse=True)
    bounds = {
        code: rooms[0][code] for code in (Code.LOSS_BUDGET, Code.MAX_EXPOSURE, Code.CASH_RESERVE)
    }
    bounds[Code.MAX_POSITION] = sum(largest, ZERO)
    bounds[Code.MAX_OPEN_POSITIONS] = sum(largest[: policy.limits.max_open_positions], ZERO)
    tightest = min(bounds, key=bounds.__getitem__)
    return floor_cents(max(ZERO, bounds[tightest])), tightest
