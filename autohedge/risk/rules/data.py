"""Vetoes on prices and proposals that cannot be trusted."""

from autohedge.domain.money import percent_text
from autohedge.domain.units import duration_text
from autohedge.domain.verdicts import Code, Reason
from autohedge.risk.rules.bounds import above
from autohedge.risk.subject import Subject


def equity_unknown(s: Subject) -> Reason | None:
    """Most limits are shares of equity, so one unpriced holding blocks every entry."""
    if s.account.unpriced:
        return Reason(Code.PRICE_UNKNOWN, "all priced", ", ".join(s.account.unpriced))
    return None


def stale_price(s: Subject) -> Reason | None:
    return above(Code.PRICE_STALE, s.limits.max_price_age, s.facts.price_age, duration_text)


def frozen_price(s: Subject) -> Reason | None:
    unchanged_for = s.facts.price_unchanged_for
    return above(Code.PRICE_FROZEN, s.limits.max_price_frozen, unchanged_for, duration_text)


def implausible_price(s: Subject) -> Reason | None:
    return above(Code.PRICE_IMPLAUSIBLE, s.limits.max_candle_gap, s.facts.candle_gap, percent_text)


def stale_proposal(s: Subject) -> Reason | None:
    return above(
        Code.PROPOSAL_STALE, s.limits.max_proposal_age, s.facts.proposal_age, duration_text
    )


def price_moved(s: Subject) -> Reason | None:
    return above(Code.PRICE_MOVED, s.limits.max_price_move, s.facts.price_move, percent_text)
