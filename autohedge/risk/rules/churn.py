"""Vetoes on trading too often."""

from datetime import timedelta

from autohedge.domain.units import duration_text
from autohedge.domain.verdicts import Code, Reason
from autohedge.risk.rules.bounds import above, below
from autohedge.risk.subject import Subject


def too_many_trades(s: Subject) -> Reason | None:
    return above(Code.MAX_DAILY_TRADES, s.limits.max_daily_trades, s.account.trades_today + 1, str)


def held_too_briefly(s: Subject) -> Reason | None:
    return _too_soon(Code.MIN_HOLD, s.limits.min_hold, s.facts.since_buy)


def cooling_down(s: Subject) -> Reason | None:
    return _too_soon(Code.STOP_COOLDOWN, s.limits.stop_cooldown, s.facts.since_stop)


def duplicate(s: Subject) -> Reason | None:
    return _too_soon(Code.DUPLICATE, s.limits.duplicate_window, s.facts.since_same_proposal)


def _too_soon(code: Code, wait: timedelta, waited: timedelta | None) -> Reason | None:
    return None if waited is None else below(code, wait, waited, duration_text)
