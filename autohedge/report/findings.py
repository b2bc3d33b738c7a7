"""Everything that a report says, read from a ledger at one moment. Its size is bounded."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from autohedge.ledger.books import Books
from autohedge.ledger.records import Event, Run
from autohedge.ledger.snapshot import Snapshot
from autohedge.ledger.sqlite import Ledger
from autohedge.market.candles import Candles, Floats
from autohedge.report.breakdown import Profits, Refusals, read_profits, read_refusals
from autohedge.report.comparisons import Comparisons, holding_growth, rules_growth
from autohedge.report.decisions import DECISIONS_SHOWN, Decision, read_decisions
from autohedge.report.marks import Day, Marks, read_marks
from autohedge.report.prices import closes_within, recorded_prices
from autohedge.report.series import Series
from autohedge.report.tokens import TokenHistory, read_token_histories

EVENTS_SHOWN = 50


class Strategy(NamedTuple):
    equity_usd: Series
    gain: float  # a share, weighted by time so that deposits do not count


@dataclass(frozen=True)
class Performance:
    start: datetime
    end: datetime
    account: Strategy
    holding: Strategy | None
    rules: Strategy | None
    drawdown: Series
    exposure: Series
    days: list[Day]
    tokens: list[TokenHistory]
    held_symbols: list[str]  # what holding holds
    price_coverage: float  # the share of the period between the first price and the last

    @property
    def max_drawdown(self) -> float:
        return -float(self.drawdown.values.min())

    @property
    def worst_day(self) -> Day:
        return min(self.days, key=lambda day: day.lowest_usd)


@dataclass(frozen=True)
class Findings:
    mode: str
    desk: str | None
    zone: ZoneInfo
    books: Books
    comparisons: Comparisons
    performance: Performance | None  # None until there is a mark with money in the account
    profits: Profits
    refused: int
    refusals: list[Refusals]
    decisions: list[Decision]
    events: list[Event]


def examine(
    ledger: Ledger, comparisons: Comparisons | None = None, decisions: int = DECISIONS_SHOWN
) -> Findings:
    comparisons = comparisons or Comparisons()
    with ledger.snapshot() as snapshot:
        zone, marks = ZoneInfo(snapshot.books.timezone), read_marks(snapshot)
        prices = _prices(snapshot, comparisons.candles, marks)
        return Findings(
            ledger.mode,
            next((run.desk for run in snapshot.history(Run, last=1)), None),
            zone,
            snapshot.books,
            comparisons,
            _performance(snapshot, marks, prices, comparisons, zone) if marks else None,
            read_profits(snapshot, set(prices)),
            snapshot.query("SELECT count(*) FROM orders WHERE state = 'refused'").scalar_one(),
            read_refusals(snapshot),
            read_decisions(ledger, snapshot, decisions),
            list(snapshot.history(Event, last=EVENTS_SHOWN))[::-1],
        )


def _prices(
    snapshot: Snapshot, candles: Mapping[str, Candles] | None, marks: Marks
) -> dict[str, Series]:
    if candles is None or not marks:
        return recorded_prices(snapshot)
    return closes_within(candles, marks.times[0], marks.times[-1])


def _coverage(prices: dict[str, Series], start: float, end: float) -> float:
    if not prices or start == end:
        return 1
    first = max(start, min(each.times[0] for each in prices.values()))
    last = min(end, max(each.times[-1] for each in prices.values()))
    return float(last - first) / (end - start)


def _performance(
    snapshot: Snapshot,
    marks: Marks,
    prices: dict[str, Series],
    comparisons: Comparisons,
    zone: ZoneInfo,
) -> Performance:
    def rival(growth: Floats) -> Strategy:
        return Strategy(marks.with_same_deposits(growth).thinned(), float(growth[-1] - 1))

    times = marks.times
    return Performance(
        datetime.fromtimestamp(times[0], UTC),
        datetime.fromtimestamp(times[-1], UTC),
        Strategy(Series(times, marks.equity_usd).thinned(), float(marks.growth[-1] - 1)),
        rival(holding_growth(prices, times)) if prices else None,
        rival(rules_growth(comparisons, times)) if comparisons.rules_equity else None,
        marks.drawdown.thinned(),
        marks.exposure.thinned(),
        marks.days(zone),
        read_token_histories(snapshot, prices, times[0], times[-1]),
        list(prices),
        _coverage(prices, times[0], times[-1]),
    )
