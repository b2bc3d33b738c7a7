"""`backtest`."""

from datetime import datetime, timedelta
from pathlib import Path

import click
from rich.console import Console
from rich.progress import Progress

from autohedge.agents.rules import RulesDesk
from autohedge.backtest.reckless import RecklessDesk
from autohedge.backtest.results import Tally
from autohedge.backtest.setup import fit_to_candles, load_for_symbols
from autohedge.backtest.simulation import Scenario, Simulation
from autohedge.cli.backtest_summary import print_summary, summary_json
from autohedge.cli.options import current_home, home_options, json_option, print_json
from autohedge.cli.times import Span, UtcTime
from autohedge.ledger.records import Record
from autohedge.market.candle_files import market_files, read_candles

RECKLESS = "reckless"


@click.command()
@click.option("--data", type=Path, required=True, metavar="DIR", help="A folder of candle files.")
@click.option("--from", "start", type=UtcTime(), help="Trade from this time. Default: the start.")
@click.option("--to", "end", type=UtcTime(), help="Stop at this time. Default: the end.")
@click.option("--desk", "desk_name", help="rules, reckless or a model. Default: the config's.")
@click.option("--stress", is_flag=True, help="Fill each stop at its candle's low.")
@click.option("--resume-after", type=Span(), help="Clear a tripped breaker after this long.")
@click.option("--out", type=Path, metavar="FILE", help="Save the run as a ledger.")
@click.option("--yes", is_flag=True, help="Accept a model's estimated cost without asking.")
@home_options
@json_option
def backtest(
    data: Path,
    start: datetime | None,
    end: datetime | None,
    desk_name: str | None,
    stress: bool,
    resume_after: timedelta | None,
    out: Path | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Run the daemon's own desk, limits and stops over candle files, with no network.

    With no config, the rules desk trades every token in the folder under the default limits.
    """
    home, files = current_home(), market_files(data)
    configured = load_for_symbols(home, files)
    settings = fit_to_candles(configured, files, hourly=desk_name == RECKLESS)
    candles = {symbol: read_candles(files[symbol]) for symbol in settings.policy.tokens}
    tally, archive = Tally(), None
    if out:
        from autohedge.backtest.archive import Archive

        archive = Archive(out)

    def keep(records: list[Record]) -> None:
        tally.add(records)
        if archive:
            archive.add(records)

    desk = RecklessDesk() if desk_name == RECKLESS else RulesDesk()
    simulation = Simulation(
        settings, candles, desk, Scenario(start, end, stress, resume_after), keep
    )
    _run_with_progress(simulation)
    if archive:
        archive.save(simulation.books)
    if as_json:
        print_json(summary_json(simulation, tally))
    else:
        print_summary(simulation, tally)


def _run_with_progress(simulation: Simulation) -> None:
    terminal = Console(stderr=True)
    if not terminal.is_terminal:
        simulation.run()
        return
    with Progress(console=terminal, transient=True) as progress:
        task = progress.add_task("Backtesting", total=len(simulation.tape))
        simulation.run(lambda: progress.advance(task))
