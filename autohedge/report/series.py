"""Figures over time. Floats, because they are drawn and never booked."""

from typing import NamedTuple

import numpy as np

from autohedge.market.candles import Floats

MAX_POINTS = 1_200  # in one line of a chart


class Series(NamedTuple):
    times: Floats  # Unix seconds, ascending
    values: Floats

    def at(self, times: Floats) -> Floats:
        """The latest value known at each time, and the first one before that."""
        return self.values[np.maximum(self.times.searchsorted(times, side="right") - 1, 0)]

    def between(self, start: float, end: float) -> "Series":
        first, last = self.times.searchsorted(start), self.times.searchsorted(end, side="right")
        return Series(self.times[first:last], self.values[first:last])

    def thinned(self) -> "Series":
        """Keeps the lowest and highest of each stretch, so that no crash is smoothed away."""
        count = len(self.times)
        if count <= MAX_POINTS:
            return self
        edges = np.linspace(0, count, MAX_POINTS // 2, dtype=np.int64)
        rows = [0, count - 1]
        for start, stretch in zip(edges[:-1], np.split(self.values, edges[1:-1]), strict=True):
            rows += [int(start + stretch.argmin()), int(start + stretch.argmax())]
        kept = np.unique(rows)
        return Series(self.times[kept], self.values[kept])
