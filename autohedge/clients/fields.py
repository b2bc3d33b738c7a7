"""Reads single values out of JSON that may have any shape. A wrong one is None."""

import re
from datetime import UTC, datetime
from decimal import Decimal

MAX_EXPONENT = 30  # beyond any real figure, and well within what Decimal can multiply
_DECIMAL = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,80})?([eE][-+]?[0-9]{1,2})?")
_DIGITS = re.compile(r"[0-9]{1,20}")


def dig(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def number(value: object) -> Decimal | None:
    """A finite JSON number."""
    if isinstance(value, bool) or not isinstance(value, int | Decimal):
        return None
    figure = Decimal(value)
    return figure if figure.is_finite() and abs(figure.adjusted()) <= MAX_EXPONENT else None


def quoted_number(value: object) -> Decimal | None:
    """A number that may come as a string."""
    return number(Decimal(value) if isinstance(value, str) and _DECIMAL.fullmatch(value) else value)


def count(value: object) -> int | None:
    """A whole number, zero or more, that may come as a string."""
    if isinstance(value, int | str) and _DIGITS.fullmatch(str(value)):
        return int(value)
    return None


def text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def iso_time(value: object) -> datetime | None:
    try:
        time = datetime.fromisoformat(text(value) or "")
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
