"""The Python API with no config file, and the examples of docs/python-api.md."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from autohedge import AutoHedge, AutoHedgeError, workers
from autohedge.sandbox.server import Sandbox
from autohedge.sandbox.tape import Tape
from tests.support.model_server import ModelServer, greedy, picks
from tests.support.processes import books_in

PAGE = (Path(__file__).parent.parent / "docs" / "python-api.md").read_text()
CONVERSATION, TYPED, ONE_AT_A_TIME = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def nvda_tape():
    closes = 180 + np.sin(np.arange(3_000))
    columns = [np.arange(3_000) * 60, closes, closes + 1, closes - 1, closes, closes]
    return Tape.from_rows({"NVDAx": np.column_stack(columns)})


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    """Shared, so that one worker serves every test."""
    with ModelServer(greedy) as model, Sandbox(nvda_tape()) as sandbox:
        yield model, sandbox, tmp_path_factory.mktemp("api") / "home"


@pytest.fixture
def model(services, monkeypatch, tmp_path):
    server, sandbox, home = services
    for name, value in {
        "HOME": home,
        "AGENTS__MODEL": "openai/local",
        "AGENTS__BASE_URL": server.url,
        "SERVICES__JUPITER_URL": sandbox.jupiter_url,
        "SERVICES__JUPITER_REQUESTS_PER_MINUTE": 60_000,
        "SERVICES__CANDLES_URL": sandbox.candles_url,
        "SERVICES__CANDLE_REQUESTS_PER_MINUTE": 60_000,
        "SERVICES__CANDLE_INTERVAL": "1s",
        "SERVICES__NEWS_FEEDS": json.dumps([sandbox.news_url]),
        "LIMITS__ACCEPT_POWERS": '["freeze", "delegate"]',
    }.items():
        monkeypatch.setenv(f"AUTOHEDGE_{name}", str(value))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(workers.risk_agent, "system_prompt", workers.risk_agent.system_prompt)
    server.requests.clear()
    server.on = {"director": picks("NVDA", "oil", confidence_pct=100)}
    return server


def run_example(code):
    names = {}
    exec(code, names)
    return names


def test_conversation_example_is_keyed_by_role_and_saved(model):
    said = run_example(CONVERSATION)["said"]

    assert {"user", "director", "sentiment", "quant", "risk", "execution"} < set(said)
    assert json.loads(Path("outputs/nvda.json").read_text()) == said


def test_typed_example_judges_the_stock_on_hypothetical_capital_and_only_analyses_oil(model):
    analysis = run_example(TYPED)["analysis"]

    [decision] = analysis.decisions
    assert (decision.proposal.symbol, decision.proposal.usd) == ("NVDAx", 45_000)
    assert (decision.verdict.approved_usd, decision.order) == (2_500, None)
    assert analysis.findings["NVDAx"].quant.verdict == "agrees"
    assert (analysis.findings["oil"].quant, analysis.findings["oil"].plan) == (None, None)


def test_agents_example_uses_the_assigned_prompt_there_and_in_the_pipeline(model):
    names = run_example(ONE_AT_A_TIME)
    workers.director_agent.run("NVDA")

    assert "risk_engine: NVDAx: buy" in names["thesis"]
    assert names["figures"] == "OK"
    assert "Never allow more than 1%" in model.calls("text")[-1].system_prompt
    assert "The time is" in model.calls("text")[-1].system_prompt
    assert "Never allow more than 1%" in model.calls("risk")[-1].system_prompt


def test_list_and_str_hold_only_the_latest_task_and_write_nothing(model):
    desk = AutoHedge()
    desk.run("NVDA, at first")
    messages = desk.run("NVDA")

    assert messages[0] == {"role": "user", "content": "Task: NVDA"}
    assert messages[-1]["role"] == "risk_engine"
    assert AutoHedge(output_type="str").run("NVDA").startswith("user: Task: NVDA\n\n")
    assert not list(Path().iterdir())


def test_output_path_may_begin_with_a_tilde_and_a_folder_costs_no_call(
    model, monkeypatch, tmp_path
):
    with pytest.raises(AutoHedgeError, match="is a folder"):
        AutoHedge(output_file_path=tmp_path).run("NVDA")
    assert model.requests == []

    monkeypatch.setenv("HOME", str(tmp_path))
    AutoHedge(output_dir="~/said", output_file_path="nvda.json").run("NVDA")
    assert (tmp_path / "said" / "nvda.json").is_file()


def test_key_in_an_assigned_prompt_reaches_no_model(model, monkeypatch):
    monkeypatch.setenv("JUPITER_API_KEY", "canary-jupiter-c41f")
    workers.risk_agent.system_prompt = "Use canary-jupiter-c41f."
    workers.risk_agent.run("NVDA")
    workers.director_agent.run("NVDA")

    for role in ("text", "risk"):
        assert model.calls(role)[0].system_prompt.startswith("Use [secret].")


def test_one_agents_call_is_booked_against_the_days_budget(model, services):
    workers.quant_agent.run("A first question.")
    before = books_in(services[2], "questions").day.model_usage
    workers.quant_agent.run("A second.")

    assert (books_in(services[2], "questions").day.model_usage - before).calls == 1


@pytest.mark.parametrize("call", [AutoHedge().run, workers.sentiment_agent.run])
def test_no_model_says_how_to_set_one(call, monkeypatch, tmp_path):
    monkeypatch.setenv("AUTOHEDGE_HOME", str(tmp_path / "home"))
    with pytest.raises(AutoHedgeError, match="AUTOHEDGE_AGENTS__MODEL"):
        call("NVDA")
    assert not list(tmp_path.iterdir())
