"""A quick read-only look at the books, with the standard library only, for `kill`."""

import json
from pathlib import Path
from typing import NamedTuple

from autohedge.domain.errors import LedgerError
from autohedge.ledger.untouched import untouched

_WAIT_SECONDS = 1.0


class Glance(NamedTuple):
    positions: list[str]  # symbols
    in_flight: list[str]  # such as "o12 buy SOL"
    resting: list[str]


def glance(path: Path) -> Glance:
    try:
        with untouched(path, _WAIT_SECONDS) as connection:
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
    except (ValueError, LookupError, TypeError) as error:
        raise LedgerError(f"cannot read {path}: {error}") from None
