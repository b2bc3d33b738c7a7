from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from autohedge.agents.cost import runs_in_a_month
from autohedge.agents.worker import Worker
from autohedge.cli import doctor_models
from autohedge.cli.checkup import Checkup
from autohedge.config.home import Home
from autohedge.config.secrets import Secrets
from autohedge.config.settings import Watchlist
from tests.support.world import make_settings

PRICE = {"input_per_million": "$2", "output_per_million": "$8"}


@pytest.fixture
def check(tmp_path, server, worker, monkeypatch):
    monkeypatch.setattr("autohedge.agents.models.Worker", lambda idle: worker)
    monkeypatch.setattr(Worker, "close", lambda self: None)

    def findings(every="1h", **table):
        agents = {"model": "openai/local", "base_url": server.url, **table}
        watchlist = {"name": "main", "task": "Trade.", "tokens": ["SOL"], "every": every}
        settings = make_settings(agents=agents, watchlist=[watchlist])
        checkup = Checkup(Home.locate(tmp_path), settings, Secrets(), None, None)
        return [f"{grade}: {detail}" for grade, detail in doctor_models.models(checkup)]

    return findings


def test_month_is_projected_against_equity(check):
    # A run sends 5,070 tokens and gets 750 back: $0.01614, 720 times.
    assert check(prices={"openai/local": PRICE})[-1] == (
        "ok: A month of model calls is about $11.62, 0.12% of equity ($10,000.00)."
    )


def test_schedule_that_outruns_the_daily_cap_is_a_warning(check):
    *_, capped, month = check("5m", prices={"openai/local": PRICE})
    assert capped.startswith("warning: agents.max_spend_per_day pays for 43.0% of these runs")
    assert "$60.00" in month


def test_unknown_price_is_a_warning_and_never_shown_as_free(check):
    first, _, month = check()
    assert first.startswith("warning: openai/local")
    assert month.endswith("at a price that is not known.")


def test_model_that_ignores_the_schema_fails(check, server):
    server.on["advisor"] = "OK"
    assert check()[0].startswith("failed: openai/local (director, sentiment")


def test_cron_line_is_counted_by_its_days():
    watchlist = Watchlist(name="a", task="b", cron="0 */4 * * mon-fri")
    monday = datetime(2026, 3, 2, tzinfo=UTC)
    assert runs_in_a_month(watchlist, ZoneInfo("UTC"), monday) == 22 * 6
