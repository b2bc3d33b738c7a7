"""Terminal tables in which every cell is plain text, whoever wrote it."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from autohedge.domain.text import printable

_PIPED_COLUMNS = 160


def console() -> Console:
    terminal = Console(markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = _PIPED_COLUMNS
    return terminal


def table(title: str, headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """A header that starts with `>` is right-aligned. Only the last column wraps."""
    grid = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
    grid.show_edge = False
    for header in headers:
        grid.add_column(
            header.removeprefix(">"),
            justify="right" if header.startswith(">") else "left",
            no_wrap=header != headers[-1],
            header_style="dim",
        )
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    return grid
