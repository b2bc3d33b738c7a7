"""The real daemon process, killed again and again while 30% of its requests go wrong."""

import random
import threading
import time
from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pytest

from autohedge.domain.orders import Order
from autohedge.ledger.sqlite import Ledger
from autohedge.sandbox.home import write_home
from autohedge.sandbox.server import Sandbox
from autohedge.sandbox.tape import Tape
from tests.support.audit import audit
from tests.support.processes import autohedge, books_in, daemon, wait_for

# Positions close after a moment and no breaker ends the run, so that orders are always in flight.
BUSY = {
    "AUTOHEDGE_LIMITS__TIME_LIMIT": "2s",
    "AUTOHEDGE_LIMITS__MIN_HOLD": "0s",
    "AUTOHEDGE_LIMITS__STOP_COOLDOWN": "0s",
    "AUTOHEDGE_LIMITS__DUPLICATE_WINDOW": "0s",
    "AUTOHEDGE_LIMITS__MAX_DAILY_LOSS": "50%",
    "AUTOHEDGE_LIMITS__MAX_DRAWDOWN": "90%",
    "AUTOHEDGE_LIMITS__MAX_LOSING_STREAK": "100000",
    "AUTOHEDGE_LIMITS__MAX_FAILURE_STREAK": "100000",
    "AUTOHEDGE_WATCHLIST__SANDBOX__EVERY": "1s",
}
BLOCKS_PER_SECOND = 15  # a dropped order is proved dead in 13 s


def endless_uptrend():
    """A rising zigzag, which the rules desk wants to buy in every run."""
    seconds = np.arange(10_000)
    path = np.exp(0.00025 * seconds + 0.0012 * (seconds % 2))
    rows = {}
    for symbol, usd in {"SOL": 150, "JUP": 1, "BONK": 0.00002, "SPYx": 600}.items():
        opens, closes = usd * path[:-1], usd * path[1:]
        highs, lows = np.maximum(opens, closes), np.minimum(opens, closes)
        rows[symbol] = np.column_stack([seconds[:-1], opens, highs, lows, closes, 1e6 / opens])
    return Tape.from_rows(rows)


def kill_once(home, sandbox, dice):
    """While it starts, as a swap is submitted, or at any other moment of its trading."""
    started_at, submitted = datetime.now(UTC), threading.Event()
    with daemon(home, BUSY) as process:
        if dice.random() < 0.1:
            time.sleep(dice.uniform(0, 2))
        else:
            wait_for(lambda: (books_in(home, "live").guarded_at or started_at) > started_at)
            time.sleep(dice.uniform(0, 3))
            if dice.random() < 0.4:
                sandbox.jupiter.on_submit = lambda _: submitted.set()
                submitted.wait(5)
        assert process.poll() is None, (home / "daemon.out").read_text()[-2_000:]


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_hundred_sigkills_leave_one_swap_an_order_and_books_equal_to_the_chain(tmp_path):
    dice, kills_in_flight = random.Random(0), 0
    with Sandbox(endless_uptrend(), "live", fault_rate=0.3) as sandbox:
        write_home(sandbox, tmp_path)
        sandbox.chain.set_speed(BLOCKS_PER_SECOND)
        for _ in range(100):
            kill_once(tmp_path, sandbox, dice)
            if (tmp_path / "live.db").exists():
                kills_in_flight += bool(books_in(tmp_path, "live").in_flight)

        sandbox.faults.rate = 0
        sandbox.chain.advance(300)
        for command in (["kill"], ["run", "--once"], ["reconcile"]):
            done = autohedge(tmp_path, *command)
            assert done.returncode == 0, done.stderr
        with Ledger(tmp_path / "live.db", "live") as ledger:
            states = Counter(str(order.state) for order in ledger.history(Order))
            print(f"\nKills with an order in flight: {kills_in_flight}. Orders: {dict(states)}")
            audit(ledger, sandbox)

    assert states["filled"] >= 50
    assert kills_in_flight >= 25
    output = (tmp_path / "daemon.out").read_text()
    assert "Traceback" not in output
    assert "ALERT drift" not in output
