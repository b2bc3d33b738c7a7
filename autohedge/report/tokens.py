"""Each token's price, with the fills and stops that go on its chart."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from autohedge.domain.proposals import Side
from autohedge.ledger.records import Trade
from autohedge.ledger.snapshot import Snapshot
from autohedge.report.prices import recorded
from autohedge.report.series import MAX_POINTS, Series

TOKENS_CHARTED = 20  # the most traded
FILLS_CHARTED = 2_000  # the newest, over all tokens

_NOTHING = Series(np.empty(0), np.empty(0))


class TokenHistory(NamedTuple):
    symbol: str
    prices: Series
    stops: Series  # NaN while nothing is held
    trades: list[Trade]


def read_token_histories(
    snapshot: Snapshot, prices: dict[str, Series], start: float, end: float
) -> list[TokenHistory]:
    trades = defaultdict[str, list[Trade]](list)
    for trade in snapshot.history(Trade, last=FILLS_CHARTED):
        trades[trade.fill.token.symbol].append(trade)
    stops = recorded(snapshot, "stops_usd", MAX_POINTS)
    symbols = sorted({*prices, *trades}, key=lambda symbol: (-len(trades[symbol]), symbol))
    return [
        TokenHistory(
            symbol,
            prices.get(symbol, _NOTHING).between(start, end).thinned(),
            _stops(stops.get(symbol, _NOTHING), trades[symbol]),
            trades[symbol],
        )
        for symbol in symbols[:TOKENS_CHARTED]
    ]


def _stops(marked: Series, trades: list[Trade]) -> Series:
    """Fills give the ends of each line, which the marks read may fall between."""
    points = list(zip(marked.times, marked.values, strict=True))
    for trade in trades:
        time = trade.time.timestamp()
        points.append((time, float(trade.stop_usd) or math.nan))
        if trade.fill.side is Side.SELL:
            points.append((time, math.nan))
    times, usd = np.array(sorted(points, key=lambda point: point[0])).reshape(-1, 2).T
    needed = ~np.isnan(usd) | ~np.isnan(np.roll(usd, 1))  # one NaN breaks the line
    return Series(times[needed], usd[needed])
