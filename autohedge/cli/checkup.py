"""What `doctor`'s checks are given, and what they give back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from autohedge.clients.jupiter import Jupiter
from autohedge.config.home import Home
from autohedge.config.secrets import Secrets
from autohedge.config.settings import Settings
from autohedge.domain.market import Market


class Grade(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"  # makes `doctor` exit 1


class Finding(NamedTuple):
    grade: Grade
    detail: str


@dataclass(frozen=True)
class Checkup:
    home: Home
    settings: Settings
    secrets: Secrets
    jupiter: Jupiter
    market: Market


Check = Callable[[Checkup], Iterable[Finding]]
"""Yields nothing where it does not apply. An AutoHedgeError that it raises is a failed finding."""


def ok(detail: str) -> Finding:
    return Finding(Grade.OK, detail)


def warning(detail: str) -> Finding:
    return Finding(Grade.WARNING, detail)


def failed(detail: str) -> Finding:
    return Finding(Grade.FAILED, detail)
