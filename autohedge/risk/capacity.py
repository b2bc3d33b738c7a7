"""How much the limits leave room for, worked out by the rules that judge real orders."""

from collections import defaultdict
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
    rooms = {
        symbol: {cap.code: room_usd(cap) for cap in caps_on(symbol, flat, policy)}
        for symbol in policy.tokens
    }
    if not rooms:
        return ZERO, Code.TOKEN_NOT_ALLOWED
    positions_usd = {symbol: room[Code.MAX_POSITION] for symbol, room in rooms.items()}
    largest = sorted(positions_usd.values(), reverse=True)
    shared = next(iter(rooms.values()))  # account-wide caps are the same for every token
    bounds = {
        Code.LOSS_BUDGET: shared[Code.LOSS_BUDGET],
        Code.MAX_EXPOSURE: shared[Code.MAX_EXPOSURE],
        Code.CASH_RESERVE: shared[Code.CASH_RESERVE],
        Code.MAX_POSITION: sum(largest, ZERO),
        Code.MAX_OPEN_POSITIONS: sum(largest[: policy.limits.max_open_positions], ZERO),
        Code.MAX_GROUP_EXPOSURE: _within_groups_usd(positions_usd, equity, policy),
    }
    tightest = min(bounds, key=bounds.__getitem__)
    return floor_cents(max(ZERO, bounds[tightest])), tightest


def _within_groups_usd(
    positions_usd: dict[str, Decimal], equity: Decimal, policy: Policy
) -> Decimal:
    by_group = defaultdict[str | None, Decimal](Decimal)
    for symbol, usd in positions_usd.items():
        by_group[policy.tokens[symbol].group] += usd
    ungrouped_usd = by_group.pop(None, ZERO)
    most_usd = policy.limits.max_group_exposure.of(equity)
    return sum([min(usd, most_usd) for usd in by_group.values()], ungrouped_usd)
