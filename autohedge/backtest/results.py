"""What a backtest came to."""

from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal

from autohedge.domain.money import ZERO
from autohedge.domain.orders import Order, OrderState
from autohedge.domain.verdicts import Code
from autohedge.ledger.records import Record, Run, RunState, Trade


@dataclass(slots=True)
class Score:
    """Losses are positive shares, at their deepest, even if the day ended better."""

    opening_equity_usd: Decimal
    final_equity_usd: Decimal = field(init=False)
    peak_equity_usd: Decimal = field(init=False)  # unlike the breaker's, never rebased
    max_drawdown: Decimal = ZERO
    worst_day_loss: Decimal = ZERO

    def __post_init__(self) -> None:
        self.final_equity_usd = self.peak_equity_usd = self.opening_equity_usd

    def observe(self, equity_usd: Decimal, day_opening_usd: Decimal) -> None:
        self.final_equity_usd = equity_usd
        if equity_usd >= self.peak_equity_usd:
            self.peak_equity_usd = equity_usd
        elif (drawdown := 1 - equity_usd / self.peak_equity_usd) > self.max_drawdown:
            self.max_drawdown = drawdown
        if equity_usd < day_opening_usd * (1 - self.worst_day_loss):
            self.worst_day_loss = 1 - equity_usd / day_opening_usd


@dataclass
class Tally:
    """The part of the history that a summary needs."""

    trades: list[Trade] = field(default_factory=list)
    refusals: Counter[Code] = field(default_factory=Counter)  # by first reason
    sound_runs: int = 0
    failed_runs: int = 0
    last_failure: str = ""

    def add(self, records: list[Record]) -> None:
        for record in records:
            if isinstance(record, Run):
                self.sound_runs += record.state is RunState.DONE
                if record.state is RunState.ERROR:
                    self.failed_runs += 1
                    self.last_failure = record.note
            elif isinstance(record, Trade):
                self.trades.append(record)
            elif isinstance(record, Order) and record.state is OrderState.REFUSED:
                self.refusals[record.reasons[0].code] += 1
