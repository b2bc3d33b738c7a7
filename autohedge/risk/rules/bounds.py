"""Comparisons that fail closed: an unknown figure is out of bounds."""

from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from typing import TypeVar

from autohedge.domain.verdicts import Code, Reason

UNKNOWN = "unknown"
Figure = TypeVar("Figure", Decimal, timedelta, int)


def above(
    code: Code, limit: Figure, observed: Figure | None, text: Callable[[Figure], str]
) -> Reason | None:
    if observed is None:
        return Reason(code, text(limit), UNKNOWN)
    return Reason(code, text(limit), text(observed)) if observed > limit else None


def below(
    code: Code, limit: Figure, observed: Figure | None, text: Callable[[Figure], str]
) -> Reason | None:
    if observed is None:
        return Reason(code, text(limit), UNKNOWN)
    return Reason(code, text(limit), text(observed)) if observed < limit else None
