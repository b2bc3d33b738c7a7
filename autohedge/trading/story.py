"""Gathers what a ledger knows about one run or order, for a terminal or a report to show."""

from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from autohedge.domain.errors import BadInputError
from autohedge.domain.money import ZERO, floor_cents
from autohedge.domain.orders import Order, OrderState
from autohedge.domain.proposals import Side
from autohedge.domain.text import printable
from autohedge.domain.verdicts import Code, Outcome
from autohedge.ledger.records import Judgement, Run, RunEvent, Trade
from autohedge.ledger.sqlite import Ledger
from autohedge.risk.engine import decide, entry_caps
from autohedge.risk.limits import Policy
from autohedge.risk.rules.caps import room_usd
from autohedge.risk.subject import subject_of

_FILLS_SEARCHED_MAX = 5_000  # for the buy behind a sale


@dataclass(frozen=True, slots=True)
class OrderStory:
    order: Order
    judgement: Judgement | None  # None while it rests, and for a swap made elsewhere
    trade: Trade | None


@dataclass(frozen=True, slots=True)
class Story:
    run: Run | None  # None for an order that no desk proposed, such as a stop
    events: tuple[RunEvent, ...]  # in the log's order; of an order, only those about its token
    orders: tuple[OrderStory, ...]


class CapFigures(NamedTuple):
    code: Code
    limit_usd: Decimal
    used_usd: Decimal
    allows_usd: Decimal


def story_of(ledger: Ledger, typed_id: str) -> Story:
    """By a run's id, an order's id or a transaction's signature."""
    known_id = printable(typed_id, 100)
    for run in list(ledger.history(Run, id=known_id.lower())):
        return story_of_run(ledger, run)
    for match in ({"id": known_id.lower()}, {"signature": known_id}):
        for order in list(ledger.history(Order, last=1, since=None, **match)):
            return story_of_order(ledger, order)
    newest: list[Run | Order] = [*ledger.history(Run, last=1), *ledger.history(Order, last=1)]
    hint = f" The newest: {', '.join(each.id for each in newest)}." if newest else ""
    raise BadInputError(f"there is no run or order {known_id!r} in {ledger.path}.{hint}")


def story_of_run(ledger: Ledger, run: Run) -> Story:
    orders = list(ledger.history(Order, run_id=run.id))
    events = tuple(ledger.history(RunEvent, run_id=run.id))
    return Story(run, events, tuple(_follow(ledger, order) for order in orders))


def story_of_order(ledger: Ledger, order: Order) -> Story:
    run = next(ledger.history(Run, id=order.run_id), None) if order.run_id else None
    events = ledger.history(RunEvent, run_id=run.id) if run else ()
    own = tuple(each for each in events if each.event.symbol in (None, order.token.symbol))
    return Story(run, own, (_follow(ledger, order),))


def buy_before(ledger: Ledger, sale: Order) -> Order | None:
    """The latest buy of what a sale sold, if it is among the ledger's newest fills."""
    filled = ledger.history(Order, last=_FILLS_SEARCHED_MAX, state=OrderState.FILLED)
    buys = [
        each
        for each in filled
        if each.side is Side.BUY and each.token.mint == sale.token.mint and each.time <= sale.time
    ]
    return max(buys, key=lambda buy: buy.time, default=None)


def cap_figures(judgement: Judgement, policy: Policy) -> list[CapFigures] | None:
    """What each cap allowed a buy, tightest first. Empty where the caps had no say.

    The ledger keeps the case and not the limits, so these are worked out again. None means that
    `policy` gives another verdict than the stored one, and so is not what judged the order.
    """
    case, verdict = judgement.case, judgement.verdict
    was_sized = verdict.outcome is not Outcome.REFUSED or verdict.reasons[-1].code is Code.MIN_ORDER
    if case.request.side is Side.SELL or not was_sized:
        return []
    if decide(case, policy) != verdict:
        return None
    figures = [
        CapFigures(cap.code, cap.limit_usd, cap.used_usd, floor_cents(max(ZERO, room_usd(cap))))
        for cap in entry_caps(subject_of(case, policy))
    ]
    return sorted(figures, key=lambda each: each.allows_usd)


def _follow(ledger: Ledger, order: Order) -> OrderStory:
    judgement = next(ledger.history(Judgement, last=1, order_id=order.id), None)
    return OrderStory(order, judgement, next(ledger.history(Trade, order_id=order.id), None))
