"""Tells systemd how the daemon is doing. Without NOTIFY_SOCKET it does nothing."""

import os
import socket
import time

from loguru import logger

_SEND_SECONDS_MAX = 1.0


def ready(status: str) -> None:
    _notify("READY=1", f"STATUS={status}")


def reloading() -> None:
    _notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1_000}")


def stopping() -> None:
    _notify("STOPPING=1")


def feed_watchdog() -> None:
    _notify("WATCHDOG=1")


def _notify(*lines: str) -> None:
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    if address.startswith("@"):  # in Linux's abstract namespace
        address = f"\0{address[1:]}"
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.settimeout(_SEND_SECONDS_MAX)
            channel.sendto("\n".join(lines).encode(), address)
    except OSError as error:
        logger.warning("systemd was not told {}: {}", lines[0], error)
