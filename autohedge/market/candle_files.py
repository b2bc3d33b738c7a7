"""Reads candle files as exchanges, charting sites and spreadsheets write them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from autohedge.domain.errors import BadInputError
from autohedge.domain.text import printable
from autohedge.domain.tokens import canonical_symbol
from autohedge.market.candle_numbers import read_numbers
from autohedge.market.candle_table import (
    PRICES,
    LayoutError,
    RowError,
    Table,
    csv_table,
    json_table,
)
from autohedge.market.candle_times import read_times
from autohedge.market.candles import INTERVAL_SECONDS, Candles, Floats, Integers

HEADER = "timestamp,open,high,low,close,volume"
MAX_FILE_MB = 200
SUFFIXES = (".csv", ".json")
_NOT_DOLLARS = {"BNB", "BTC", "ETH", "EUR", "GBP", "JPY", "KRW", "TRY"}
ROUNDING = 1e-6  # adjusted prices pass their high or low by a rounding error


def read_candles(path: Path) -> Candles:
    """Oldest first. Raises BadInputError, naming the file, the line and the cause."""
    name = printable(str(path))
    is_json = path.suffix.lower() == ".json"
    place = "candle" if is_json else "line"
    try:
        if path.stat().st_size > MAX_FILE_MB * 1_000_000:
            raise BadInputError(f"{name}: larger than the limit of {MAX_FILE_MB} MB")
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
            table = json_table(stream) if is_json else csv_table(stream)
        return _candles(table)
    except OSError as error:
        raise BadInputError(f"{name}: cannot be read: {error.strerror or error}") from None
    except LayoutError as error:
        where = f"{name}, {place} {error.line}" if error.line else name
        raise BadInputError(f"{where}: {error}") from None
    except RowError as error:
        raise BadInputError(f"{name}, {place} {table.lines[error.row]}: {error}") from None


def market_files(folder: Path, *, may_be_empty: bool = False) -> dict[str, Path]:
    """The folder's own SYMBOL_anything.csv and .json files, by symbol."""
    name = printable(str(folder))
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise BadInputError(f"{name}: cannot be read as a folder: {error.strerror}") from None
    files: dict[str, Path] = {}
    for path in paths:
        if path.suffix.lower() not in SUFFIXES or path.name[0] in "._~" or path.is_dir():
            continue
        symbol = _symbol_of(path)
        if symbol in files:
            both = printable(f"{files[symbol].name} and {path.name}")
            raise BadInputError(f"{name}: {both} are both candles of {symbol}; keep one")
        files[symbol] = path
    if not files and not may_be_empty:
        raise BadInputError(f"{name}: no candle files; name them like SOL_1h.csv or SOL_1h.json")
    return files


def _symbol_of(path: Path) -> str:
    typed, *rest = re.split(r"[-_. ]", path.stem)
    symbol, name = canonical_symbol(typed), printable(str(path))
    if not symbol.isalnum():
        raise BadInputError(f"{name}: its name must start with a symbol, as SOL_1h.csv does")
    if rest and rest[0].upper() in _NOT_DOLLARS:
        raise BadInputError(
            f"{name}: its name says that it is priced in {rest[0].upper()}; prices must be dollars"
        )
    return symbol


def read_market_folder(folder: Path) -> dict[str, Candles]:
    return {symbol: read_candles(path) for symbol, path in market_files(folder).items()}


def write_candles(candles: Candles, stream: TextIO) -> None:
    stream.write(f"{HEADER}\n")
    stream.writelines(f"{','.join(row)}\n" for row in text_rows(candles))


def text_rows(candles: Candles) -> Iterator[list[str]]:
    """ISO UTC times, and numbers that read back exactly. An unknown volume is left empty."""
    times = np.datetime_as_string(candles.start.astype("datetime64[s]"), timezone="UTC")
    columns = (candles.open, candles.high, candles.low, candles.close, candles.volume)
    for time, *numbers in zip(times, *columns, strict=True):
        cells = ("" if np.isnan(n) else np.format_float_positional(n, trim="-") for n in numbers)
        yield [str(time), *cells]


def _candles(table: Table) -> Candles:
    start = read_times(table.columns["time"])
    numbers = read_numbers(table)
    numbers.setdefault("volume", np.full(len(start), np.nan))
    _check_possible(numbers)
    rows = _rows_in_order(start, numbers)
    open_, high, low, close, volume = (numbers[name][rows] for name in (*PRICES, "volume"))
    return Candles(start[rows], open_, high, low, close, volume, _interval_seconds(start, rows))


def _check_possible(numbers: dict[str, Floats]) -> None:
    open_, high, low, close = (numbers[name] for name in PRICES)
    faults = {
        f"the {name} is not a positive number": ~(np.isfinite(numbers[name]) & (numbers[name] > 0))
        for name in PRICES
    } | {
        "the high is below the low": high < low,
        "the high is below the open or close": high * (1 + ROUNDING) < np.maximum(open_, close),
        "the low is above the open or close": low * (1 - ROUNDING) > np.minimum(open_, close),
        "the volume is negative or infinite": (numbers["volume"] < 0) | np.isinf(numbers["volume"]),
    }
    found = [(int(rows.argmax()), cause) for cause, rows in faults.items() if rows.any()]
    if found:
        row, cause = min(found, key=lambda fault: fault[0])
        shown = ", ".join(f"{name} {column[row]:.10g}" for name, column in numbers.items())
        raise RowError(row, f"{cause} ({shown.replace('nan', 'missing')})")


def _rows_in_order(start: Integers, numbers: dict[str, Floats]) -> Integers:
    """Drops a row that repeats another exactly, as overlapping downloads do."""
    rows = np.argsort(start, kind="stable")
    repeats = np.flatnonzero(np.diff(start[rows]) == 0) + 1
    for name, column in numbers.items():
        same = np.isclose(column[rows[repeats]], column[rows[repeats - 1]], 0, 0, equal_nan=True)
        if not same.all():
            row = int(rows[repeats[same.argmin()]])
            raise RowError(row, f"repeats the time of an earlier row with a different {name}")
    return np.delete(rows, repeats)


def _interval_seconds(start: Integers, rows: Integers) -> int:
    """The commonest step. Longer ones are gaps; a shorter one would overlap its neighbour."""
    if len(rows) < 2:
        raise RowError(0, "one candle does not show its interval; at least two are needed")
    steps = np.diff(start[rows])
    lengths, counts = np.unique(steps, return_counts=True)
    interval = int(lengths[counts.argmax()])
    # A local day is an hour short when the clocks change, and months differ in length.
    shortest = interval * 0.9 if interval >= INTERVAL_SECONDS["1d"] else interval
    if lengths[0] < shortest:
        cause = f"starts {lengths[0]} s after the candle before, but most candles last {interval} s"
        raise RowError(int(rows[steps.argmin() + 1]), cause)
    return interval
