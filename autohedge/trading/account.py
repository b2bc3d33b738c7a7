"""Finds or starts the ledger that a home's settings point to."""

from contextlib import suppress
from datetime import datetime

from autohedge.config.home import Home
from autohedge.config.settings import Settings
from autohedge.domain.errors import LedgerError
from autohedge.domain.money import ZERO
from autohedge.ledger.baselines import open_books
from autohedge.ledger.books import Books
from autohedge.ledger.glance import glance
from autohedge.ledger.sqlite import Ledger, create_ledger

QUESTIONS = "questions"  # the ledger of what is asked before the account has one


def first_books(settings: Settings, now: datetime) -> Books:
    """A live account starts empty: its first reconciliation finds the cash."""
    if settings.mode == "paper":
        return open_books(now, settings.timezone, settings.paper.cash)
    books = open_books(now, settings.timezone, ZERO)
    books.gas_lamports, books.awaits_reconciliation = 0, True
    return books


def open_ledger(home: Home, settings: Settings, now: datetime) -> Ledger:
    path = home.ledger_file(settings.mode)
    if not path.exists():
        create_ledger(path, settings.mode, first_books(settings, now))
    return Ledger(path, settings.mode)


def read_books(home: Home, settings: Settings, now: datetime) -> Books:
    """Only looking must not start a ledger, which would fix the paper cash for good."""
    path = home.ledger_file(settings.mode)
    if not path.exists():
        return first_books(settings, now)
    with Ledger(path, settings.mode) as ledger:
        return ledger.read()


def live_positions_left_behind(home: Home, mode: str) -> list[str]:
    """The symbols that real money is still in, after the config went back to paper."""
    if mode == "paper":
        with suppress(LedgerError):  # most paper homes have no live ledger
            return glance(home.ledger_file("live")).positions
    return []
