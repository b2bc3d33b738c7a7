"""Saves a backtest as a ledger, which `report`, `export`, `replay` and `explain` can read."""

from dataclasses import replace
from pathlib import Path

from autohedge.config.home import MODES
from autohedge.domain.errors import BadInputError, LedgerError
from autohedge.domain.orders import Order
from autohedge.ledger.books import Books
from autohedge.ledger.records import Record, Run, RunEvent, RunState
from autohedge.ledger.sqlite import Ledger, create_ledger

MODE = "backtest"


class Archive:
    def __init__(self, path: Path) -> None:
        """Refuses now, and not after the run, a path that it may not write."""
        if path.name in [f"{mode}.db" for mode in MODES]:
            raise BadInputError(f"{path} is the name of a home's own ledger; choose another")
        if not path.parent.is_dir():
            raise BadInputError(f"there is no folder {path.parent}")
        if path.exists():
            try:
                Ledger(path, MODE).close()
            except LedgerError:
                raise BadInputError(f"{path} exists and is no backtest; choose another") from None
        self._path = path
        self._records: list[Record] = []
        self._eventful_run: str | None = None

    def add(self, records: list[Record]) -> None:
        """A run is kept as it ended, and only if it had something to say."""
        for record in records:
            if isinstance(record, RunEvent | Order):
                self._eventful_run = record.run_id
            if not isinstance(record, Run) or (
                record.id == self._eventful_run and record.state is not RunState.RUNNING
            ):
                self._records.append(record)

    def save(self, books: Books) -> None:
        self._path.unlink(missing_ok=True)
        create_ledger(self._path, MODE, replace(books, journal=self._records))
