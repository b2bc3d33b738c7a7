"""Deletes bulky history. Orders, fills, transfers and events are kept for good."""

import time
from datetime import datetime

from autohedge.ledger.sqlite import Ledger

ROWS_PER_BATCH = 500  # one transaction, which a stop may have to wait for
ROWS_PER_TABLE_MAX = 50_000  # in one call; the next call carries on
_PAUSE_SECONDS = 0.02  # lets other writers take their turn

# Which of a table's old rows may go.
_EXPENDABLE = {
    "agent_answers": "TRUE",
    "verdicts": "TRUE",
    "runs": "NOT EXISTS (SELECT 1 FROM orders WHERE run_id = old.id)",
    # The first mark of each hour stays, so that a report still draws the account's whole life.
    "equity_marks": (
        "EXISTS (SELECT 1 FROM equity_marks "
        "WHERE time >= substr(old.time, 1, length('YYYY-MM-DD HH')) AND time < old.time)"
    ),
}


def prune(ledger: Ledger, before: datetime) -> int:
    """`before` is in UTC. Returns how many rows went. The file reuses their space."""
    deleted = 0
    for table, is_expendable in _EXPENDABLE.items():
        with ledger.snapshot() as snapshot:  # the search takes no lock
            found = snapshot.query(
                f"SELECT number FROM {table} AS old WHERE time < ? AND {is_expendable} LIMIT ?",
                f"{before:%Y-%m-%d %H:%M:%S}",
                ROWS_PER_TABLE_MAX,
            )
            numbers = found.scalars().all()
        for first in range(0, len(numbers), ROWS_PER_BATCH):
            ledger.forget(table, numbers[first : first + ROWS_PER_BATCH])
            time.sleep(_PAUSE_SECONDS)
        deleted += len(numbers)
    return deleted
