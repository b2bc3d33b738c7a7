"""A quick read-only look at the books, with the standard library only, for `kill`."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from autohedge.domain.errors import LedgerError

_WAIT_SECONDS = 1.0


class Glance(NamedTuple):
    positions: list[str]  # symbols
    in_flight: list[str]  # such as "o12 buy SOL"
    resting: list[str]


def glance(path: Path) -> Glance:
    try:
        uri = f"{path.as_uri()}?mode=rw"  # rw, not ro, which would leave the WAL files behind
        with closing(sqlite3.connect(uri, timeout=_WAIT_SECONDS, uri=True)) as connection:
            books = json.loads(connection.execute("SELECT books FROM account").fetchone()[0])
        orders = [
            (f"{order['id']} {order['side']} {order['token']['symbol']}", order["state"])
            for order in books["open_orders"].values()
        ]
        return Glance(
            [position["token"]["symbol"] for position in books["positions"].values()],
            [name for name, state in orders if state != "resting"],
            [name for name, state in orders if state == "resting"],
        )
    except (sqlite3.Error, ValueError, LookupError, TypeError) as error:
        raise LedgerError(f"cannot read {path}: {error}") from None
