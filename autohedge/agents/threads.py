"""Runs work side by side."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def spawn(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
    """Unlike an executor's thread, this one cannot hold up the exit of the process if it hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="desk", daemon=True).start()
    return future
