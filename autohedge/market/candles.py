"""A series of candles, held as columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

INTERVAL_SECONDS = {
    "1s": 1,
    "1m": 60,
    "5m": 300,
    "15m": 900,
    "1h": 3_600,
    "4h": 14_400,
    "12h": 43_200,
    "1d": 86_400,
}


@dataclass(slots=True, eq=False)
class Candles:
    start: Integers  # Unix seconds, ascending and unique; there may be gaps
    open: Floats
    high: Floats
    low: Floats
    close: Floats
    volume: Floats  # NaN is unknown
    interval_seconds: int

    @classmethod
    def from_rows(cls, rows: ArrayLike, interval_seconds: int) -> Self:
        """From (start, open, high, low, close, volume) in any order. A start's first row wins."""
        table = np.asarray(rows, dtype=np.float64).reshape(-1, 6)
        start, first = np.unique(table[:, 0].astype(np.int64), return_index=True)
        open_, high, low, close, volume = (table[first, column] for column in range(1, 6))
        return cls(start, open_, high, low, close, volume, interval_seconds)

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: slice) -> "Candles":
        """A view: nothing is copied."""
        return Candles(
            self.start[rows],
            self.open[rows],
            self.high[rows],
            self.low[rows],
            self.close[rows],
            self.volume[rows],
            self.interval_seconds,
        )

    def closed_by(self, unix_seconds: float) -> "Candles":
        last_start = int(unix_seconds) - self.interval_seconds
        return self[: int(self.start.searchsorted(last_start, side="right"))]
