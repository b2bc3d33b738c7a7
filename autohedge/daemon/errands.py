"""Runs heavy side work in short-lived processes, which share no memory or GIL with the guard."""

import json
import os
import subprocess
import sys
from threading import Lock

from autohedge.config.secrets import Secrets
from autohedge.domain.errors import AutoHedgeError


class Errands:
    def __init__(self) -> None:
        self._lock = Lock()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._closed = False

    def run(self, module: str, order: object, seconds_max: float) -> bytes:
        """Hands a module `order` as JSON on its stdin, and returns what it prints."""
        with self._start(module) as child:
            try:
                answer, _ = child.communicate(json.dumps(order).encode(), seconds_max)
            except subprocess.TimeoutExpired:
                child.kill()
                raise AutoHedgeError(f"it took more than {seconds_max:g} s") from None
            finally:
                with self._lock:
                    self._running.discard(child)
        if child.returncode:
            raise AutoHedgeError(f"its process ended with status {child.returncode}")
        return answer

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for child in self._running:
                child.kill()

    def _start(self, module: str) -> "subprocess.Popen[bytes]":
        environment = {k: v for k, v in os.environ.items() if k.lower() not in Secrets.model_fields}
        with self._lock:
            if self._closed:
                raise AutoHedgeError("AutoHedge is stopping")
            try:
                child = subprocess.Popen(
                    [sys.executable, "-P", "-m", module],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,  # it would not be scrubbed
                    env=environment,
                    start_new_session=True,  # Ctrl-C is the parent's to handle
                )
            except OSError as error:
                raise AutoHedgeError(f"its process cannot start: {error.strerror}") from None
            self._running.add(child)
            return child
