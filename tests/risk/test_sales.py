from decimal import Decimal

import pytest

from autohedge.domain.orders import Cause
from autohedge.domain.states import TradingState
from autohedge.risk.engine import decide
from tests.risk.cases import held, policy, sale, seconds, told

DEFAULTS = policy()
EXITS = [cause for cause in Cause if cause is not Cause.DESK]
NO_BUY_COULD_PASS = {
    "positions": [held("JUP", 7_000)],
    "state": TradingState.PAUSED,
    "breakers": ("daily_loss",),
    "day_baseline_usd": 20_000,
    "trades_today": 99,
    "turnover_today_usd": 99_000,
    "gas_lamports": -1,
    "price_age": None,
    "liquidity_usd": None,
    "unsettled": True,
    "books_differ": True,
}


@pytest.mark.parametrize("symbol", ["JUP", "DROPPED"])
def test_desk_sale_passes_where_no_buy_could(symbol):
    assert told(decide(sale(symbol=symbol, **NO_BUY_COULD_PASS), DEFAULTS)) == ("approved", "100")


@pytest.mark.parametrize("cause", EXITS)
def test_exit_skips_even_the_rules_for_the_desks_sales(cause):
    hasty = {"since_buy": seconds(0), "since_same_proposal": seconds(0), "cash_usd": "NaN"}
    case = sale(1, cause=cause, proposal_age=seconds(999), **hasty, **NO_BUY_COULD_PASS)

    assert told(decide(case, DEFAULTS)) == ("approved", "1")


@pytest.mark.parametrize(
    ("name", "last_good", "first_bad", "reason"),
    [
        ("since_buy", seconds(1_800), seconds(1_799), "MIN_HOLD | 30m | 1799s"),
        ("since_same_proposal", seconds(300), seconds(299), "DUPLICATE | 5m | 299s"),
        ("proposal_age", seconds(300), seconds(301), "PROPOSAL_STALE | 5m | 301s"),
        ("usd", 10, "9.99", "MIN_ORDER | 10.00 | 9.99"),
        ("cash_usd", 0, -1, "INVALID_ACCOUNT | from 0 to 10^15 | -1"),
    ],
)
def test_desk_sale_passes_on_a_limit_and_is_refused_past_it(name, last_good, first_bad, reason):
    assert decide(sale(**{name: last_good}), DEFAULTS).outcome == "approved"
    assert told(decide(sale(**{name: first_bad}), DEFAULTS)) == ("refused", "0", reason)


def test_desk_sale_of_a_whole_small_holding_passes():
    assert told(decide(sale("0.30", sellable_usd="0.30"), DEFAULTS)) == ("approved", "0.30")


def test_sale_of_more_than_is_held_is_cut_to_the_holding():
    verdict = decide(sale(40, sellable_usd="0.01", cause=Cause.STOP_LOSS), DEFAULTS)

    assert told(verdict) == ("reduced", "0.01", "NOTHING_TO_SELL | 0.01 | 40.00")


@pytest.mark.parametrize("sellable_usd", [0, -1, "NaN", "Infinity"])
def test_sale_of_what_is_not_held_is_refused(sellable_usd):
    verdict = decide(sale(sellable_usd=sellable_usd), DEFAULTS)

    assert told(verdict) == ("refused", "0", "NOTHING_TO_SELL | a holding | none")


def test_exit_is_refused_when_killed_and_passes_when_flattening():
    def verdict(state):
        return decide(sale(cause=Cause.FLATTEN, state=state), DEFAULTS)

    assert told(verdict(TradingState.KILLED)) == ("refused", "0", "KILLED | not killed | killed")
    assert verdict(TradingState.FLATTENING).approved_usd == Decimal(100)
