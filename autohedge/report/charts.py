"""The numbers that the page's script draws.

Plotly reads tags in its labels, so no text from the ledger goes in here, not even a symbol.
"""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from autohedge.domain.money import dollars_text
from autohedge.domain.proposals import Side
from autohedge.ledger.records import Trade
from autohedge.report.findings import Performance, Strategy
from autohedge.report.series import Series


def chart_data(performance: Performance, zone: ZoneInfo) -> dict[str, Any]:
    def line(series: Series) -> dict[str, Any]:
        return {"x": _local(series.times, zone), "y": _short(series.values)}

    def equity(strategy: Strategy | None) -> dict[str, Any] | None:
        return line(strategy.equity_usd) if strategy else None

    def fills(trades: list[Trade], side: Side) -> dict[str, Any]:
        # A write-off has no price, and would pull the axis down to zero.
        own = [each for each in trades if each.fill.side is side and each.fill.cash_raw]
        return {
            "x": _local((each.time.timestamp() for each in own), zone),
            "y": _short(float(each.fill.price_usd) for each in own),
            "text": [
                f"{dollars_text(each.fill.usd)}, {each.cause.replace('_', ' ')}" for each in own
            ],
            "customdata": [int(each.order_id[1:]) for each in own],
        }

    days = performance.days
    return {
        "account": equity(performance.account),
        "holding": equity(performance.holding),
        "rules": equity(performance.rules),
        "drawdown": line(performance.drawdown),
        "exposure": line(performance.exposure),
        "days": {
            "x": [day.date.isoformat() for day in days],
            "pnl": _short(day.pnl_usd for day in days),
            "lowest": _short(day.lowest_usd for day in days),
            "limit": _short(-day.limit_usd for day in days),
        },
        "tokens": [
            {
                "prices": line(token.prices),
                "stops": line(token.stops),
                "buys": fills(token.trades, Side.BUY),
                "sales": fills(token.trades, Side.SELL),
            }
            for token in performance.tokens
        ],
    }


def _local(times: Iterable[float], zone: ZoneInfo) -> list[str]:
    """With no offset, or the chart would show the browser's time zone."""
    return [f"{datetime.fromtimestamp(time, zone):%F %T}" for time in times]


def _short(values: Iterable[float]) -> list[float | None]:
    return [float(f"{value:.8g}") if math.isfinite(value) else None for value in values]
