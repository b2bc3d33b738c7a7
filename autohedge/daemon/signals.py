"""Turns SIGTERM and Ctrl-C into a request to stop."""

import signal
from threading import Event


def stop_on_signals() -> Event:
    """Call from the main thread. A second signal ends the process at once."""
    stop = Event()

    def request_stop(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    signal.signal(signal.SIGTERM, request_stop)
    signal.signal(signal.SIGINT, request_stop)
    return stop
