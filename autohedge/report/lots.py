"""Matches what left each position with what entered it, first in, first out."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple, Self

from autohedge.domain.proposals import Side
from autohedge.domain.tokens import USDC, Token
from autohedge.ledger.records import Trade, Transfer


class Leg(NamedTuple):
    """Tokens that entered or left a position at one time."""

    time: datetime | None  # None for tokens that were acquired at an unknown time
    how: str
    amount_raw: int
    cash_raw: int | None  # paid or received, before the fee; None is unknown, or no sale
    fee_raw: int = 0
    order_id: str | None = None
    signature: str | None = None

    def split(self, amount_raw: int) -> tuple[Self, Self]:
        """That many tokens, and the rest. The two add up to the whole, to the base unit."""
        share = self._replace(
            amount_raw=amount_raw,
            cash_raw=self.cash_raw and self.cash_raw * amount_raw // self.amount_raw,
            fee_raw=self.fee_raw * amount_raw // self.amount_raw,
        )
        rest = self._replace(
            amount_raw=self.amount_raw - amount_raw,
            cash_raw=self.cash_raw and self.cash_raw - (share.cash_raw or 0),
            fee_raw=self.fee_raw - share.fee_raw,
        )
        return share, rest


class Lot(NamedTuple):
    token: Token
    time: datetime  # of the disposal
    acquired: Leg
    disposed: Leg

    @property
    def cost_usd(self) -> Decimal | None:
        leg = self.acquired
        return None if leg.cash_raw is None else USDC.whole(leg.cash_raw + leg.fee_raw)

    @property
    def proceeds_usd(self) -> Decimal | None:
        leg = self.disposed
        return None if leg.cash_raw is None else USDC.whole(leg.cash_raw - leg.fee_raw)

    @property
    def gain_usd(self) -> Decimal | None:
        cost_usd, proceeds_usd = self.cost_usd, self.proceeds_usd
        return None if cost_usd is None or proceeds_usd is None else proceeds_usd - cost_usd


def closed_lots(trades: Iterable[Trade], transfers: Iterable[Transfer]) -> Iterator[Lot]:
    """Needs the whole history, oldest first: a sale's lots may be years old."""
    held: defaultdict[str, deque[Leg]] = defaultdict(deque)
    moves = (each for each in transfers if each.position_raw)
    streams: list[Iterable[Trade | Transfer]] = [trades, moves]
    for record in heapq.merge(*streams, key=_booking_order):
        token, enters, leg = _leg_of(record)
        queue = held[token.mint]
        if enters:
            queue.append(leg)
        while not enters and leg.amount_raw:
            oldest = queue.popleft() if queue else Leg(None, "unknown", leg.amount_raw, None)
            amount_raw = min(oldest.amount_raw, leg.amount_raw)
            (acquired, left), (disposed, leg) = oldest.split(amount_raw), leg.split(amount_raw)
            if left.amount_raw:
                queue.appendleft(left)
            yield Lot(token, record.time, acquired, disposed)


def _booking_order(record: Trade | Transfer) -> tuple[datetime, int]:
    """Within one transaction, tokens are adopted, then traded, then withdrawn."""
    return record.time, 0 if isinstance(record, Trade) else -record.position_raw


def _leg_of(record: Trade | Transfer) -> tuple[Token, bool, Leg]:
    if isinstance(record, Trade):
        fill = record.fill
        amounts = (fill.amount_raw, fill.cash_raw, USDC.raw(fill.network_fee_usd))
        leg = Leg(record.time, record.cause, *amounts, fill.order_id, fill.signature)
        return fill.token, fill.side is Side.BUY, leg
    # What adopted tokens were worth that day is not what their owner paid for them.
    enters = record.position_raw > 0
    time = None if enters else record.time
    paid_raw = None if record.cost_usd is None else USDC.raw(record.cost_usd)
    leg = Leg(time, record.kind, abs(record.position_raw), paid_raw, signature=record.signature)
    return record.token, enters, leg
