"""Reads the prices and volumes of a candle file, whichever decimal mark it uses."""

import re
from contextlib import suppress

import numpy as np

from autohedge.market.candle_table import Cells, RowError, Table
from autohedge.market.candles import Floats

_UNKNOWN = {"", "-", "nan", "null", "none", "na", "n/a", "#n/a"}
_GROUPING = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{group}'’\s]\d{{2,3}})*[{group}'’\s]\d{{3}})"
        rf"([{mark}]\d*)?(?<=[\d{mark}])([eE][-+]?\d+)?"
    )
    for mark, group in _GROUPING.items()
}


def read_numbers(table: Table) -> dict[str, Floats]:
    """Every column but the time. An empty cell is NaN."""
    columns = {name: cells for name, cells in table.columns.items() if name != "time"}
    if columns["close"].dtype == np.float64:
        return columns
    mark = _decimal_mark(list(columns.values()), table.separator)
    return {name: _read_column(name, cells, mark) for name, cells in columns.items()}


def _bare(cell: str) -> str:
    return cell.strip().strip("$").strip()


def _decimal_mark(columns: list[Cells], separator: str) -> str:
    """The first cell that can be read only one way settles it for the whole file."""
    doubt = None
    for row, cells in enumerate(zip(*columns, strict=True)):
        for cell in map(_bare, cells):
            marks = [mark for mark, number in _NUMBER.items() if number.fullmatch(cell)]
            if len(marks) == 1:
                return marks[0]
            if marks and not doubt and ("," in cell or ("." in cell and separator == ";")):
                cause = "is ambiguous: its mark may be decimal or thousands; write plain numbers"
                doubt = RowError(row, f"{cause}, such as 1234.5, separated by commas", cell)
    if doubt:
        raise doubt
    return "."


def _read_column(name: str, cells: Cells, mark: str) -> Floats:
    if mark == ".":
        with suppress(ValueError):
            return cells.astype(np.float64)
    numbers = np.full(len(cells), np.nan)
    plain = str.maketrans(mark, ".", f"{_GROUPING[mark]}'’")
    for row, cell in enumerate(map(_bare, cells.tolist())):
        if cell.lower() in _UNKNOWN:
            continue
        if not _NUMBER[mark].fullmatch(cell) or not any(map(str.isdigit, cell)):
            raise RowError(row, f'in the {name} column is not a number like "1234{mark}5"', cell)
        numbers[row] = float("".join(cell.translate(plain).split()))
    return numbers
