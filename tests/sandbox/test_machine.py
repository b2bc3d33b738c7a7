import sqlite3
from contextlib import closing

from autohedge.sandbox.server import Sandbox
from autohedge.sandbox.tape import Tape


def test_running_a_transaction_does_not_spoil_the_threads_arithmetic():
    Sandbox(Tape.generated(0), "live")

    with closing(sqlite3.connect(":memory:")) as connection:
        assert connection.execute("SELECT round(1.26, 1)").fetchone() == (1.3,)
