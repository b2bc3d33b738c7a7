"""The account over time, from every one of its equity marks."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from autohedge.ledger.snapshot import Snapshot
from autohedge.market.candles import Floats
from autohedge.report.series import Series
from autohedge.risk.case import DUST_USD

UNIX_TIME = "round((julianday(time) - 2440587.5) * 86400, 3)"
_FIELDS = ("equity_usd", "cash_usd", "contributed_usd", "day_pnl_usd", "day_loss_limit_usd")
_FIGURES = ", ".join(f"CAST(json_extract(record, '$.{name}') AS REAL)" for name in _FIELDS)
_ROW = np.dtype((np.float64, 1 + len(_FIELDS)))


class Day(NamedTuple):
    date: date
    pnl_usd: float  # at its end
    lowest_usd: float
    limit_usd: float


@dataclass(frozen=True, eq=False)
class Marks:
    """From the first mark with money in the account."""

    times: Floats
    equity_usd: Floats
    cash_usd: Floats
    contributed_usd: Floats
    day_pnl_usd: Floats
    limit_usd: Floats

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def inflows_usd(self) -> Floats:
        return np.diff(self.contributed_usd, prepend=0.0)

    @cached_property
    def growth(self) -> Floats:
        """What a dollar put in at the start became, whatever was deposited or withdrawn."""
        before = np.concatenate([self.contributed_usd[:1], self.equity_usd[:-1]])
        after = np.concatenate([self.equity_usd[:1], (self.equity_usd - self.inflows_usd)[1:]])
        return np.cumprod(_ratio(np.maximum(after, 0), before, otherwise=1), dtype=np.float64)

    @cached_property
    def drawdown(self) -> Series:
        peaks = np.maximum(np.maximum.accumulate(self.growth), 1)
        return Series(self.times, self.growth / peaks - 1)

    @property
    def exposure(self) -> Series:
        invested_usd = self.equity_usd - self.cash_usd
        return Series(self.times, _ratio(invested_usd, self.equity_usd, otherwise=0))

    def with_same_deposits(self, growth: Floats) -> Series:
        """The equity of another strategy, given this account's deposits and withdrawals."""
        return Series(self.times, growth * np.cumsum(self.inflows_usd / growth))

    def days(self, zone: ZoneInfo) -> list[Day]:
        first, last = (datetime.fromtimestamp(self.times[row], zone).date() for row in (0, -1))
        dates = [first + timedelta(days=number) for number in range((last - first).days + 2)]
        edges = self.times.searchsorted([_midnight(each, zone) for each in dates])
        profit_at_open_usd = self.equity_usd - self.contributed_usd - self.day_pnl_usd
        days = []
        for its_date, start, end in zip(dates, edges, edges[1:], strict=False):
            if start < end:
                # The next day's opening takes in what happened after this day's last mark.
                pnl_usd = self.day_pnl_usd[end - 1]
                if end < len(self):
                    pnl_usd = profit_at_open_usd[end] - profit_at_open_usd[end - 1]
                lowest_usd = min(self.day_pnl_usd[start:end].min(), pnl_usd, 0)
                days.append(
                    Day(its_date, *map(float, (pnl_usd, lowest_usd, self.limit_usd[end - 1])))
                )
        return days


def read_marks(snapshot: Snapshot) -> Marks:
    """The present books are the last mark."""
    rows = snapshot.query(f"SELECT {UNIX_TIME}, {_FIGURES} FROM equity_marks ORDER BY number")
    table: np.ndarray = np.fromiter(map(tuple, rows), _ROW)
    books = snapshot.books
    if len(table) and books.guarded_at:
        figures = (books.equity_usd, books.cash_usd, books.contributed_usd, books.day_pnl_usd)
        present = [books.guarded_at.timestamp(), *map(float, figures), table[-1, -1]]
        table = np.vstack([table, present])
    table[:, 0] = np.maximum.accumulate(table[:, 0])  # the clock may have been set back
    funded = np.maximum.accumulate(table[:, 1] >= float(DUST_USD))
    return Marks(*table[len(table) - int(funded.sum()) :].T)


def _ratio(part: Floats, whole: Floats, otherwise: float) -> Floats:
    ratios = np.full(len(part), float(otherwise))
    np.divide(part, whole, out=ratios, where=whole >= float(DUST_USD))
    return ratios


def _midnight(day: date, zone: ZoneInfo) -> float:
    return datetime.combine(day, time(), zone).timestamp()
