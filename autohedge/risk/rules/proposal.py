"""Vetoes on the terms that the desk chose."""

from decimal import Decimal

from autohedge.domain.money import BPS, percent_text
from autohedge.domain.verdicts import Code, Reason
from autohedge.risk.rules.bounds import above, below
from autohedge.risk.subject import Subject


def unsound_stop(s: Subject) -> Reason | None:
    if s.request.stop_distance_bps is None:
        return Reason(Code.STOP_REQUIRED, "a stop", "none")
    distance = s.request.stop_distance_bps / BPS
    too_near = below(Code.MIN_STOP_DISTANCE, s.limits.min_stop_distance, distance, percent_text)
    too_far = above(Code.MAX_STOP_DISTANCE, s.limits.max_stop_distance, distance, percent_text)
    return too_near or too_far


def low_confidence(s: Subject) -> Reason | None:
    confidence = Decimal(s.request.confidence_pct) / 100
    return below(Code.LOW_CONFIDENCE, s.limits.min_confidence, confidence, percent_text)


def high_risk_score(s: Subject) -> Reason | None:
    return above(Code.RISK_SCORE, s.limits.max_risk_score, s.request.risk_score, str)
