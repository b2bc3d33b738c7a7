"""Reads the times of a candle file. A time with no zone is UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
from dateutil import parser

from autohedge.market.candle_table import Cells, RowError
from autohedge.market.candles import Floats, Integers

# Narrower than a factor of 1,000, so that an epoch time fits in only one unit.
EARLIEST = datetime(1980, 1, 1, tzinfo=UTC).timestamp()
LATEST = datetime(2100, 1, 1, tzinfo=UTC).timestamp()
MAX_TIME_CHARS = 64
_EPOCH = re.compile(r"(\d{9,19})([.,]\d*)?")
_GROUPED_EPOCH = re.compile(r"\d{1,3}([,.'’\s])\d{3}(\1\d{3}){2,5}")  # by a spreadsheet
_DATE_AND_HOUR = re.compile(r"20\d\d[01]\d[0-3]\d[0-2]\d")
_ROUNDED = re.compile(r"\d[.,]?\d*[eE]\+?\d+")
_NUMBER = re.compile(r"-?(\d{1,7}|\d{9,})([.,]\d*)?")
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.])(\d{1,2})\2(\d{4}|\d\d)(?!\d)")
_YEAR_FIRST = re.compile(r"\d{4}[-/.](\d\d)")
_ZONE_BEFORE_OFFSET = re.compile(r"(UTC|GMT)\s*(?=[-+]\d)")
_DEFAULTS = (datetime(1904, 1, 1, tzinfo=UTC), datetime(1908, 3, 3, tzinfo=UTC))
_ADVICE = "write times like 2024-01-31 13:00"


def read_times(cells: Cells) -> Integers:
    cells = np.strings.strip(cells)
    if all(_DATE_AND_HOUR.fullmatch(cell) for cell in cells):
        raise RowError(0, f"is ambiguous: a date and hour, or an epoch time; {_ADVICE}", cells[0])
    seconds = _uniform_seconds(cells)
    if seconds is None:
        seconds = _seconds_row_by_row(cells.tolist())
    for row in np.flatnonzero((seconds < EARLIEST) | (seconds >= LATEST))[:1].tolist():
        raise RowError(row, "is not a time between 1980 and 2100", cells[row])
    return seconds.round().astype(np.int64)


def _uniform_seconds(cells: Cells) -> Floats | None:
    """Reads the two commonest forms in bulk: ISO UTC to the second, and whole epoch times."""
    bare = np.strings.rstrip(cells, "Z")
    lengths = np.strings.str_len(bare)
    with suppress(ValueError):
        if np.strings.isdigit(cells).all() and lengths.min() >= 9 and lengths.max() <= 19:
            counts = cells.astype(np.float64)
            while (too_fine := counts >= LATEST).any():
                counts[too_fine] /= 1_000
            return counts
        if (lengths == 19).all() and (np.strings.rfind(bare, ":") == 16).all():
            return bare.astype("S19").astype("datetime64[s]").astype(np.float64)
    return None


def _seconds_row_by_row(texts: list[str]) -> Floats:
    day_first = _is_day_first(texts) if _year_last(texts[0]) else None
    seconds = np.empty(len(texts))
    for row, text in enumerate(texts):
        try:
            seconds[row] = _unix_seconds(text, day_first)
        except ValueError as error:
            raise RowError(row, f"{error}; {_ADVICE}", text) from None
    return seconds


def _year_last(text: str) -> re.Match[str] | None:
    found = _YEAR_LAST.search(text)
    return found if found and not text[: found.start()][-1:].isdigit() else None


def _is_day_first(texts: list[str]) -> bool | None:
    """For dates like 01/02/2024: None unless the file itself shows which part is the day."""
    dates = [found for found in map(_year_last, texts) if found]
    if not dates:
        return None
    first, second, years = ({int(date[group]) for date in dates} for group in (1, 3, 4))
    if max(years) < 100 and len(years) >= max(len(first), len(second)):
        return None  # 24/01/13 may as well start with its year
    parts = [(int(date[1]), int(date[3]), int(date[4])) for date in dates]
    may_start_with_year = max(years) < 100 and max(first) > 12 and _in_order(parts)
    if may_start_with_year and not _in_order([each[::-1] for each in parts]):
        return None
    if max(first) > 12 or max(second) > 12:
        return max(first) > 12
    return True if dates[0][2] == "." else None  # only day-first locales use dots


def _in_order(dates: list[tuple[int, int, int]]) -> bool:
    return sorted(dates) in (dates, dates[::-1])


def _unix_seconds(text: str, day_first: bool | None) -> float:
    if grouped := _GROUPED_EPOCH.fullmatch(text):
        text = text.replace(grouped[1], "")
    if text[4:5] != "-" and (epoch := _EPOCH.fullmatch(text)):
        count = float(epoch[1])
        while count >= LATEST:
            count /= 1_000
        return count
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = _written_time(text, day_first)
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _written_time(text: str, day_first: bool | None) -> datetime:
    if _ROUNDED.fullmatch(text):
        raise ValueError("was rounded by a spreadsheet, so the time is lost")
    if len(text) > MAX_TIME_CHARS or _NUMBER.fullmatch(text):
        raise ValueError("is neither a date nor an epoch time")
    if (date := _YEAR_FIRST.match(text)) and int(date[1]) > 12:
        raise ValueError("has no month after its year")  # dateutil would swap day and month
    if date := _year_last(text):
        if day_first is None:
            raise ValueError("is ambiguous: nothing shows the order of day, month and year")
        day_of_month, month = (date[1], date[3]) if day_first else (date[3], date[1])
        if int(month) > 12:
            raise ValueError("has its day and month in another order than other rows")
        text = text.replace(date[0], f"{month}/{day_of_month}/{date[4]}")
    text = _ZONE_BEFORE_OFFSET.sub("", text)  # dateutil would read UTC+8 as eight hours behind
    try:
        time, again = (parser.parse(text, default=day, tzinfos=_offset) for day in _DEFAULTS)
    except (parser.ParserError, OverflowError):
        raise ValueError("is not a date or time") from None
    if time != again:
        raise ValueError("lacks a day, month or year")
    return time


def _offset(zone_name: str | None, offset_seconds: int | None) -> int:
    if zone_name and offset_seconds is None:
        raise ValueError("names an ambiguous time zone, where an offset such as -05:00 is needed")
    return offset_seconds or 0
