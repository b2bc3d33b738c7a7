"""Shows what a backtest came to."""

from typing import Any

from autohedge.backtest.results import Tally
from autohedge.backtest.simulation import Simulation
from autohedge.domain.money import cents_text


def summary_json(simulation: Simulation, tally: Tally) -> dict[str, Any]:
    score = simulation.score
    return {
        "candles": simulation.candles_played,
        "final_equity_usd": cents_text(score.final_equity_usd),
        "max_drawdown_pct": f"{score.max_drawdown * 100:.2f}",
        "worst_day_loss_pct": f"{score.worst_day_loss * 100:.2f}",
        "n": len(tally.trades),
        "b": str(simulation.books.breakers),
        "r": tally.refusals,
        "f": tally.failed_runs,
        "l": tally.last_failure,
    }


def print_summary(simulation: Simulation, tally: Tally) -> None:
    print(summary_json(simulation, tally))
