"""Where a tape's candles come from: recorded rows, or a seeded generator."""

import math
import random
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from autohedge.domain.errors import BadInputError
from autohedge.domain.tokens import canonical_symbol

HISTORY_ROWS_MIN = 120


class Row(NamedTuple):
    open: float
    high: float
    low: float
    close: float
    volume_usd: float

    @classmethod
    def line(cls, opening: float, closing: float) -> "Row":
        return cls(opening, max(opening, closing), min(opening, closing), closing, 0.0)


class Rows(Protocol):
    """Index 0 is the row that plays first; negative ones are history."""

    symbols: tuple[str, ...]

    def row(self, symbol: str, index: int) -> Row | None: ...

    def opening_price(self, symbol: str, index: int) -> float | None:
        """The last price known as this row begins."""

    def source_time(self, index: int) -> datetime | None: ...


class RecordedRows:
    def __init__(self, tables: Mapping[str, NDArray[np.float64]], start: datetime | None) -> None:
        self._tables = {canonical_symbol(name): _checked(name, tables[name]) for name in tables}
        if not tables or len(self._tables) < len(tables):
            raise BadInputError("The market needs one table of candles for each token.")
        self.symbols = tuple(self._tables)
        self._starts = {name: table[:, 0].copy() for name, table in self._tables.items()}
        self._times = np.unique(np.concatenate(list(self._starts.values())))
        if len(self._times) <= HISTORY_ROWS_MIN:
            raise BadInputError(
                f"The market has {len(self._times)} candles. It needs more than "
                f"{HISTORY_ROWS_MIN}, which are served as history."
            )
        asked = int(np.searchsorted(self._times, start.timestamp())) if start else 0
        if asked == len(self._times):
            last = datetime.fromtimestamp(self._times[-1], UTC)
            raise BadInputError(
                f"The start, {start:%Y-%m-%d %H:%M}, is after the last candle, "
                f"{last:%Y-%m-%d %H:%M} UTC. Choose an earlier one."
            )
        self._first = max(asked, HISTORY_ROWS_MIN)

    def row(self, symbol: str, index: int) -> Row | None:
        values, is_current = self._latest(symbol, index)
        if values is None:
            return None
        _, opening, high, low, close, volume = values
        if is_current:
            return Row(opening, high, low, close, volume * close)
        return Row.line(close, close) if self._first + index >= len(self._times) else None

    def opening_price(self, symbol: str, index: int) -> float | None:
        values, is_current = self._latest(symbol, index)
        return None if values is None else values[1 if is_current else 4]

    def source_time(self, index: int) -> datetime:
        position = min(self._first + index, len(self._times) - 1)
        return datetime.fromtimestamp(self._times[position], UTC)

    def _latest(self, symbol: str, index: int) -> tuple[list[float] | None, bool]:
        position = self._first + index
        if position < 0:
            return None, False
        time = self._times[position] if position < len(self._times) else math.inf
        found = int(self._starts[symbol].searchsorted(time, side="right")) - 1
        if found < 0:
            return None, False
        values: list[float] = self._tables[symbol][found].tolist()
        return values, bool(values[0] == time)


def _checked(symbol: str, rows: NDArray[np.float64]) -> NDArray[np.float64]:
    table = np.asarray(rows, dtype=np.float64)
    if table.ndim != 2 or table.shape[1] != 6 or not len(table):
        raise BadInputError(f"{symbol!r} needs rows of start, open, high, low, close and volume.")
    if not np.isfinite(table).all() or (table[:, 1:5] <= 0).any():
        raise BadInputError(f"{symbol!r} has a missing value, or a price that is not above zero.")
    return table[np.argsort(table[:, 0], kind="stable")]


_ANCHORS_USD = {"SOL": 150.0, "JUP": 0.8, "BONK": 0.00002, "WIF": 1.5}
_HISTORY_ROWS = 300
_KEPT_ROWS = 1_200
_OPENING_ROWS = 60
_FIRST_CRASH_ROWS = (20, 40)
# The noise sits around the trend and does not add up, so no seed can break an opening uptrend:
# a close stands 9.5 × _DRIFT above its 20-row mean, give or take at most 2 × _NOISE.
_DRIFT = 0.0012
_NOISE = 0.005
_WICK = 0.005
_CRASH_DEPTHS = (0.105, 0.115)


class GeneratedRows:
    """Every token rises at first and two of them crash. Trends, chop and crashes follow."""

    def __init__(self, seed: int) -> None:
        self.symbols = tuple(_ANCHORS_USD)
        victims = random.Random(seed).sample(self.symbols[1:], len(_FIRST_CRASH_ROWS))
        crashes = dict(zip(victims, _FIRST_CRASH_ROWS, strict=True))
        self._streams = {
            symbol: _candles(random.Random(f"{seed}:{symbol}"), usd, crashes.get(symbol))
            for symbol, usd in _ANCHORS_USD.items()
        }
        self._kept = {symbol: deque[Row](maxlen=_KEPT_ROWS) for symbol in self.symbols}
        self._next_index = dict.fromkeys(self.symbols, -_HISTORY_ROWS)

    def row(self, symbol: str, index: int) -> Row | None:
        kept = self._kept[symbol]
        if (missing := index + 1 - self._next_index[symbol]) > 0:
            kept.extend(islice(self._streams[symbol], missing))
            self._next_index[symbol] = index + 1
        rows_back = self._next_index[symbol] - index
        return kept[-rows_back] if rows_back <= len(kept) else None

    def opening_price(self, symbol: str, index: int) -> float | None:
        row = self.row(symbol, index)
        return row.open if row else None

    def source_time(self, index: int) -> None:
        return None


def _candles(dice: random.Random, anchor_usd: float, crash_row: int | None) -> Iterator[Row]:
    opening = None
    for level in _log_trend(dice, crash_row):
        close = anchor_usd * math.exp(level + dice.uniform(-_NOISE, _NOISE))
        opening = opening or close
        high = max(opening, close) * (1 + dice.uniform(0, _WICK))
        low = min(opening, close) * (1 - dice.uniform(0, _WICK))
        yield Row(opening, high, low, close, 20_000 + 4e6 * (high - low) / close)
        opening = close


def _log_trend(dice: random.Random, crash_row: int | None) -> Iterator[float]:
    level = -_HISTORY_ROWS * _DRIFT
    for index in range(-_HISTORY_ROWS, _OPENING_ROWS):
        if index == crash_row:
            level += math.log(1 - dice.uniform(*_CRASH_DEPTHS))
        level += _DRIFT if crash_row is None or index < crash_row else 0
        yield level
    while True:
        # A price far from its anchor tends back to it, or hours of play would end at zero.
        weights = [4 * math.exp(-3 * level), 3, 2 * math.exp(3 * level), 1]
        phase = dice.choices(["up", "chop", "down", "crash"], weights)[0]
        drift = {"up": _DRIFT, "down": -_DRIFT}.get(phase, 0)
        for _ in range(dice.randint(30, 90)):
            level += drift + dice.gauss(0, 0.001)
            yield level
        if phase == "crash":
            level += math.log(1 - dice.uniform(*_CRASH_DEPTHS))
