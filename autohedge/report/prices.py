"""Token prices and stops, from the ledger's marks or from candles."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

import numpy as np

from autohedge.ledger.snapshot import Snapshot
from autohedge.market.candles import INTERVAL_SECONDS, Candles, Floats
from autohedge.report.marks import UNIX_TIME
from autohedge.report.series import Series

MAX_MARKS_READ = 50_000  # evenly spread; the newest is always among them


def recorded(
    snapshot: Snapshot, field: Literal["prices_usd", "stops_usd"], most: int = MAX_MARKS_READ
) -> dict[str, Series]:
    """By symbol. NaN where a mark has no figure for it."""
    newest = snapshot.query("SELECT max(number) FROM equity_marks").scalar() or 0
    rows = snapshot.query(
        f"SELECT {UNIX_TIME}, json_extract(record, '$.{field}') FROM equity_marks "
        "WHERE (number - 1) % ? = 0 OR number = ? ORDER BY number",
        max(1, math.ceil(newest / most)),
        newest,
    ).all()
    columns: defaultdict[str, Floats] = defaultdict(lambda: np.full(len(rows), np.nan))
    for row, (_, figures) in enumerate(rows):
        for symbol, usd in json.loads(figures).items():
            columns[symbol][row] = float(usd)
    times = np.maximum.accumulate([row[0] for row in rows], dtype=np.float64)
    return {symbol: Series(times, values) for symbol, values in sorted(columns.items())}


def recorded_prices(snapshot: Snapshot) -> dict[str, Series]:
    known = {
        symbol: Series(times[values > 0], values[values > 0])
        for symbol, (times, values) in recorded(snapshot, "prices_usd").items()
    }
    return {symbol: prices for symbol, prices in known.items() if len(prices.times)}


def closes(candles: Candles) -> Series:
    """The first open, then each close within its candle's last second, where a backtest ends."""
    times = np.concatenate([candles.start[:1], candles.start + candles.interval_seconds - 0.5])
    return Series(times.astype(np.float64), np.concatenate([candles.open[:1], candles.close]))


def closes_within(candles: Mapping[str, Candles], start: float, end: float) -> dict[str, Series]:
    """Leaves out a token from another period, which would count in holding as if it were cash."""
    return {
        name: closes(each)
        for name, each in candles.items()
        if ((each.start > start - each.interval_seconds) & (each.start < end)).any()
    }


def candles_from(prices: dict[str, Series], interval: str) -> dict[str, Candles]:
    """Of that interval, or a longer one if the marks are further apart. Each opens at the last
    close, and its high and low are only those that a mark caught."""
    steps = [np.median(np.diff(each.times)) for each in prices.values() if len(each.times) > 1]
    shortest = max(INTERVAL_SECONDS[interval], 0.9 * min(steps, default=0))
    fitting = (seconds for seconds in INTERVAL_SECONDS.values() if seconds >= shortest)
    seconds = next(fitting, INTERVAL_SECONDS["1d"])
    return {symbol: _candles(each, seconds) for symbol, each in prices.items()}


def _candles(prices: Series, seconds: int) -> Candles:
    slots = np.ceil(prices.times / seconds).astype(np.int64) - 1  # a price on the hour closes one
    starts, firsts = np.unique(slots * seconds, return_index=True)
    close = prices.values[np.append(firsts[1:], len(slots)) - 1]
    open_ = np.append(prices.values[0], close[:-1])
    high = np.maximum(np.maximum.reduceat(prices.values, firsts), open_)
    low = np.minimum(np.minimum.reduceat(prices.values, firsts), open_)
    return Candles(starts, open_, high, low, close, np.full(len(starts), np.nan), seconds)
