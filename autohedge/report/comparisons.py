"""What an account is measured against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import numpy as np

from autohedge.market.candles import Candles, Floats
from autohedge.report.series import Series


@dataclass(frozen=True)
class Comparisons:
    candles: Mapping[str, Candles] | None = None  # by symbol; None takes the ledger's own prices
    rules_equity: Sequence[tuple[datetime, Decimal]] = ()
    rules_cash_usd: Decimal = Decimal(1)  # what that equity started from
    rules_note: str = "The report command adds the rules desk."  # how it ran, or why it did not


def holding_growth(prices: Mapping[str, Series], times: Floats) -> Floats:
    """Equal parts of each token, bought at the start for no fee. A late one's waits in cash."""
    growth = np.zeros(len(times))
    for series in prices.values():
        usd = series.at(times)
        growth += usd / usd[0]
    return growth / len(prices)


def rules_growth(comparisons: Comparisons, times: Floats) -> Floats:
    points = [
        (time.timestamp(), float(usd / comparisons.rules_cash_usd))
        for time, usd in comparisons.rules_equity
    ]
    return Series(*np.array([(-np.inf, 1.0), *points]).T).at(times)
