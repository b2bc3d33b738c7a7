"""Which ledger a command acts on: above all, the one that is being traded."""

from collections.abc import Callable
from pathlib import Path

import click

from autohedge.config.home import MODES, Home
from autohedge.config.loading import load_settings
from autohedge.config.settings import Settings
from autohedge.domain.clock import SystemClock
from autohedge.domain.errors import AutoHedgeError
from autohedge.execution.home_lock import hold_home, mode_being_traded
from autohedge.ledger.inspection import identify
from autohedge.ledger.sqlite import Ledger
from autohedge.trading.account import open_ledger
from autohedge.trading.recovery import prepare_ledger

ledger_option = click.option(
    "--ledger",
    "ledger_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Read this ledger, such as a backtest's or a backup, instead of the home's.",
)


def settings_in_force(home: Home, load: Callable[[Home], Settings] = load_settings) -> Settings:
    settings, traded = load(home), mode_being_traded(home.path)
    if traded in (None, settings.mode):
        return settings
    click.echo(f"The config says {settings.mode}; using {traded}, as the daemon does.", err=True)
    return settings.model_copy(update={"mode": traded})


def mode_to_control(home: Home) -> str:
    """A broken config is no obstacle, so long as there is no doubt which ledger is meant."""
    try:
        return settings_in_force(home).mode
    except AutoHedgeError:
        traded = mode_being_traded(home.path)
        modes = [traded] if traded else [mode for mode in MODES if home.ledger_file(mode).exists()]
        if len(modes) != 1:
            raise
        click.echo(f"The config cannot be read; using the {modes[0]} ledger.", err=True)
        return modes[0]


def ledger_to_control(home: Home) -> Ledger:
    mode, now = mode_to_control(home), SystemClock().now()
    path = home.ledger_file(mode)
    if not path.exists():
        return open_ledger(home, load_settings(home), now)
    if identify(path, mode).is_outdated:  # a sale must not have to wait for a daemon to upgrade it
        with hold_home(home.path, "command", mode):
            prepare_ledger(home, mode, now)
    return Ledger(path, mode)


def chosen_ledger(home: Home, file: Path | None, mode: str | None = None) -> Ledger:
    """For a command that only reads, and so never starts a ledger."""
    if file:
        return Ledger(file, mode)
    mode = mode or settings_in_force(home).mode
    return Ledger(home.ledger_file(mode), mode)
