"""Most candles reach no level that the guard watches. Seeing that is far cheaper than a round."""

from math import inf

from autohedge.backtest.path import loss_floor_usd
from autohedge.backtest.tape import Step
from autohedge.config.settings import Settings
from autohedge.ledger.books import Books

_MARGIN = 1e-9  # a float's doubt always goes to the guard


class Lull:
    """The bounds within which a guard round would only move marks. Void once the books change."""

    def __init__(self, books: Books, settings: Settings) -> None:
        self._cash_usd = float(books.cash_usd)
        self._floor_usd = loss_floor_usd(books, settings.limits) * (1 + _MARGIN)
        self._peak_usd = float(books.peak_equity_usd) * (1 - _MARGIN) if books.positions else inf
        self._holdings = []
        deadlines = [books.day.ends_at]
        if books.recorded_at:
            deadlines.append(books.recorded_at + settings.guard.record_every)
        self._is_busy = bool(books.open_orders)
        for mint, position in books.positions.items():
            stop_usd, target_usd, trailing_stop_bps, exit_by, _ = position.protection
            amount = position.amount_raw / 10**position.token.decimals
            self._holdings.append((mint, amount, float(stop_usd), float(target_usd or inf)))
            deadlines += [exit_by] if exit_by else []
            self._is_busy |= bool(trailing_stop_bps or position.exit_plan)
        self._until = min(deadlines)

    def equity_after(self, step: Step) -> float | None:
        """At the step's close, or None if the lull does not last through it."""
        if self._is_busy or step.end > self._until:
            return None
        lowest_usd = closing_usd = self._cash_usd
        for mint, amount, stop_usd, target_usd in self._holdings:
            bar = step.playing.get(mint)
            if bar is None or bar.low <= stop_usd or bar.high >= target_usd:
                return None
            lowest_usd += amount * bar.low
            closing_usd += amount * bar.close
        if closing_usd >= self._peak_usd or (self._holdings and lowest_usd <= self._floor_usd):
            return None
        return closing_usd
