"""Prices over real time: one row a second, each played as a one-second candle."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from autohedge.domain.errors import BadInputError
from autohedge.sandbox.rows import GeneratedRows, RecordedRows, Row, Rows

STEADY_USD = {"USDC": 1.0, "SOL": 150.0, "SPYx": 600.0, "TAXED": 2.0}
"""Priced on every tape, at these figures where it has no rows for them."""

LOOKBACK_SECONDS_MAX = 1_100
_PINS_KEPT = 256


class Tape:
    """The price during a second is its candle's open: any other would give away the close.

    `symbols` are the tokens that it plays. A test may replace `clock`, which gives Unix seconds.
    """

    def __init__(self, rows: Rows, label: str) -> None:
        self.label = label
        self.symbols = rows.symbols
        self.clock: Callable[[], float] = time.time
        self._rows = rows
        self._first_second: int | None = None
        self._pins: dict[str, deque[tuple[int, float | None]]] = {}
        self._lock = threading.RLock()

    @classmethod
    def from_rows(
        cls, rows: Mapping[str, NDArray[np.float64]], start: datetime | None = None
    ) -> "Tape":
        """Columns: start in Unix seconds, open, high, low, close, volume in tokens."""
        recorded = RecordedRows(rows, start)
        return cls(recorded, f"recorded candles from {recorded.source_time(0):%Y-%m-%d %H:%M} UTC")

    @classmethod
    def generated(cls, seed: int = 0) -> "Tape":
        return cls(GeneratedRows(seed), f"generated prices (seed {seed})")

    def start(self) -> int:
        """The Unix second of the first row. Play begins on first use and never rewinds."""
        with self._lock:
            if self._first_second is None:
                self._first_second = int(self.clock())
            return self._first_second

    def source_time(self) -> datetime | None:
        """When the row now playing was recorded. None on a generated tape."""
        return self._rows.source_time(self._index())

    def price(self, symbol: str) -> float | None:
        """Dollars for a displayed token. None before the token's first row."""
        with self._lock:
            index = self._index()
            return self._pinned(symbol, index) or self._unpinned(symbol, index)

    def set_price(self, symbol: str, usd: float | Decimal | None) -> None:
        """Pins the true price from now on: feed, quotes, swaps and candles. None lets it go."""
        if symbol not in (*self.symbols, *STEADY_USD):
            raise BadInputError(f"The tape has no {symbol!r}.")
        if usd is not None and not usd > 0:
            raise BadInputError(f"A price must be above zero, not {usd}.")
        with self._lock:
            pins = self._pins.setdefault(symbol, deque(maxlen=_PINS_KEPT))
            pins.append((self._index(), None if usd is None else float(usd)))

    def candles(self, symbol: str, limit: int, before: int | None = None) -> list[tuple[int, Row]]:
        """(Unix second, candle), newest first, beginning with the one still forming."""
        found: list[tuple[int, Row]] = []
        with self._lock:
            now, first_second = self._index(), self.start()
            newest = now if before is None else min(now, before - first_second)
            for index in range(newest, now - LOOKBACK_SECONDS_MAX, -1):
                if len(found) >= limit:
                    break
                if row := self._row(symbol, index):
                    if index == now:
                        row = Row.line(row.open, self._pinned(symbol, now) or row.open)
                    found.append((first_second + index, row))
        return found

    def _index(self) -> int:
        first_second = self.start()
        return max(0, int(self.clock()) - first_second)

    def _row(self, symbol: str, index: int) -> Row | None:
        if pinned := self._pinned(symbol, index):
            opening = self._pinned(symbol, index - 1) or self._unpinned(symbol, index)
            return Row.line(opening or pinned, pinned)
        if symbol in self.symbols:
            return self._rows.row(symbol, index)
        return Row.line(STEADY_USD[symbol], STEADY_USD[symbol])

    def _pinned(self, symbol: str, index: int) -> float | None:
        pins = reversed(self._pins.get(symbol, ()))
        return next((usd for since, usd in pins if since <= index), None)

    def _unpinned(self, symbol: str, index: int) -> float | None:
        played = self._rows.opening_price(symbol, index) if symbol in self.symbols else None
        return played or STEADY_USD.get(symbol)
