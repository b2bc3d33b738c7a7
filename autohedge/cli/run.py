"""`run`."""

import click

from autohedge.cli.options import current_home, home_options
from autohedge.cli.session import open_session
from autohedge.daemon.service import open_service
from autohedge.daemon.signals import stop_on_signals
from autohedge.domain.errors import AutoHedgeError
from autohedge.ledger.records import RunState


@click.command()
@click.option("--once", is_flag=True, help="Run the guard and each watchlist once, and exit.")
@click.option("--json-logs", is_flag=True, help="Log one JSON object a line.")
@home_options
def run(once: bool, json_logs: bool) -> None:
    """Run the daemon until SIGTERM or Ctrl-C."""
    stop = None if once else stop_on_signals()
    with (
        open_session(current_home(), json_logs=json_logs) as session,
        open_service(session.home, session.settings, session.secrets, session.alerts) as service,
    ):
        if stop:
            with service.running():
                stop.wait()
        elif failed := [each for each in service.run_once() if each.state is RunState.ERROR]:
            raise AutoHedgeError("; ".join(f"{each.watchlist}: {each.note}" for each in failed))
