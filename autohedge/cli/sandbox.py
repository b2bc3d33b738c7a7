"""`sandbox`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Literal

import click
import numpy as np

from autohedge.cli.options import current_home, home_options
from autohedge.cli.times import UtcTime
from autohedge.daemon.signals import stop_on_signals
from autohedge.market.candle_files import read_market_folder
from autohedge.sandbox.home import write_home
from autohedge.sandbox.server import Sandbox
from autohedge.sandbox.tape import Tape

market_option = click.option(
    "--market",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Play the SYMBOL_anything.csv files in this folder. Default: a generated market.",
)
from_option = click.option("--from", "start", type=UtcTime(), help="Where in --market to start.")
seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, help="For what is generated."
)


@click.command()
@click.option("--mode", type=click.Choice(["paper", "live"]), default="paper", show_default=True)
@market_option
@from_option
@seed_option
@click.option(
    "--faults",
    type=click.FloatRange(0, 1),
    default=0.0,
    metavar="RATE",
    help="The share of requests that go wrong.",
)
@home_options
def sandbox(
    mode: Literal["paper", "live"],
    market: Path | None,
    start: datetime | None,
    seed: int,
    faults: float,
) -> None:
    """Serve a local market, one candle a second, and write a home that uses it."""
    folder, stop = current_home().path, stop_on_signals()
    with serve(folder, mode, market, start, seed, faults) as served:
        click.echo(f"Serving a {mode} sandbox at {served.jupiter_url}: {served.tape.label}.")
        click.echo(f"Trade it with `autohedge run --home {folder}`. Ctrl-C stops it.")
        stop.wait()


@contextmanager
def serve(
    folder: Path,
    mode: Literal["paper", "live"],
    market: Path | None,
    start: datetime | None,
    seed: int,
    faults: float = 0.0,
    model: str = "rules",
) -> Iterator[Sandbox]:
    if market is None:
        if start:
            raise click.UsageError("--from needs --market")
        tape = Tape.generated(seed)
    else:
        rows = {
            symbol: np.column_stack([c.start, c.open, c.high, c.low, c.close, c.volume])
            for symbol, c in read_market_folder(market).items()
        }
        tape = Tape.from_rows(rows, start)
    with Sandbox(tape, mode, seed, faults) as served:
        write_home(served, folder, model)
        yield served
