"""Every veto on a buy, under the default limits: on its limit, and one step past it."""

from datetime import timedelta
from decimal import Decimal

import pytest

from autohedge.domain.states import TradingState
from autohedge.risk.engine import decide
from tests.risk.cases import buy, held, policy, seconds, told

DEFAULTS = policy()
APPROVED = ("approved", "100.00")
MONTH = timedelta(days=30)
SEVEN = [held(f"T{number}", 10) for number in range(7)]

# What changes, the last value that passes, the first that does not, and the reason.
BOUNDARIES = [
    ("gas_lamports", 38_000_000, 37_999_999, "SOL_RESERVE | 0.038 SOL | 0.037999999 SOL"),
    ("stop_distance_bps", 50, 49, "MIN_STOP_DISTANCE | 0.5% | 0.49%"),
    ("stop_distance_bps", 2_500, 2_501, "MAX_STOP_DISTANCE | 25% | 25.01%"),
    ("confidence_pct", 40, 39, "LOW_CONFIDENCE | 40% | 39%"),
    ("risk_score", 80, 81, "RISK_SCORE | 80 | 81"),
    ("price_age", seconds(300), seconds(301), "PRICE_STALE | 5m | 301s"),
    ("price_unchanged_for", seconds(1_800), seconds(1_801), "PRICE_FROZEN | 30m | 1801s"),
    ("candle_gap", Decimal("0.25"), Decimal("0.2501"), "PRICE_IMPLAUSIBLE | 25% | 25.01%"),
    ("proposal_age", seconds(300), seconds(301), "PROPOSAL_STALE | 5m | 301s"),
    ("price_move", Decimal("0.02"), Decimal("0.0201"), "PRICE_MOVED | 2% | 2.01%"),
    ("token_age", MONTH, MONTH - seconds(1), "TOKEN_TOO_NEW | 30d | 2591999s"),
    ("liquidity_usd", Decimal(100_000), Decimal(99_999), "MIN_LIQUIDITY | 100000.00 | 99999.00"),
    ("trades_today", 39, 40, "MAX_DAILY_TRADES | 40 | 41"),
    ("since_stop", seconds(3_600), seconds(3_599), "STOP_COOLDOWN | 1h | 3599s"),
    ("since_same_proposal", seconds(300), seconds(299), "DUPLICATE | 5m | 299s"),
    ("peak_equity_usd", "11764.70", "11764.71", "MAX_DRAWDOWN | 1764.71 | 1764.71"),
]
CONDITIONS = [
    ({"state": TradingState.KILLED}, "KILLED | active | killed"),
    ({"state": TradingState.FLATTENING}, "KILLED | active | flattening"),
    ({"state": TradingState.PAUSED}, "PAUSED | active | paused"),
    (
        {"state": TradingState.PAUSED, "breakers": ("daily_loss", "drawdown")},
        "BREAKER_TRIPPED | none | daily_loss, drawdown",
    ),
    ({"day_baseline_usd": 10_300}, "MAX_DAILY_LOSS | 300.00 | 300.00"),
    ({"unsettled": True}, "ORDER_UNSETTLED | settled | unknown"),
    ({"exit_pending": True}, "EXIT_PENDING | held | being sold"),
    ({"books_differ": True}, "BOOKS_DIFFER | reconciled | different"),
    ({"stop_distance_bps": None}, "STOP_REQUIRED | a stop | none"),
    ({"unpriced": ("SOL", "USDC")}, "PRICE_UNKNOWN | all priced | SOL, USDC"),
    ({"symbol": "DOGE"}, "TOKEN_NOT_ALLOWED | a configured token | DOGE"),
    ({"verified": False}, "TOKEN_UNVERIFIED | verified | unverified"),
    ({"powers": ("freeze", "delegate")}, "TOKEN_POWERS | none | freeze, delegate"),
    ({"sellable": False}, "TOKEN_UNSELLABLE | a sell quote | none near the price"),
]
UNKNOWNS = {
    "price_age": "PRICE_STALE | 5m",
    "price_unchanged_for": "PRICE_FROZEN | 30m",
    "candle_gap": "PRICE_IMPLAUSIBLE | 25%",
    "price_move": "PRICE_MOVED | 2%",
    "liquidity_usd": "MIN_LIQUIDITY | 100000.00",
    "verified": "TOKEN_UNVERIFIED | verified",
    "token_age": "TOKEN_TOO_NEW | 30d",
    "powers": "TOKEN_POWERS | none",
    "sellable": "TOKEN_UNSELLABLE | a sell quote",
}


def refused(*reasons):
    return "refused", "0", *reasons


@pytest.mark.parametrize(("name", "last_good", "first_bad", "reason"), BOUNDARIES)
def test_buy_passes_on_a_limit_and_is_refused_past_it(name, last_good, first_bad, reason):
    assert told(decide(buy(**{name: last_good}), DEFAULTS)) == APPROVED
    assert told(decide(buy(**{name: first_bad}), DEFAULTS)) == refused(reason)


@pytest.mark.parametrize(("changes", "reason"), CONDITIONS)
def test_buy_in_a_forbidden_condition_is_refused(changes, reason):
    assert told(decide(buy(**changes), DEFAULTS)) == refused(reason)


@pytest.mark.parametrize("fact", UNKNOWNS)
def test_buy_with_an_unknown_fact_is_refused_and_says_which(fact):
    assert told(decide(buy(**{fact: None}), DEFAULTS)) == refused(f"{UNKNOWNS[fact]} | unknown")


def test_buy_that_several_rules_refuse_names_them_all():
    assert told(decide(buy(risk_score=90, trades_today=50), DEFAULTS)) == refused(
        "RISK_SCORE | 80 | 90", "MAX_DAILY_TRADES | 40 | 51"
    )


def test_buy_larger_than_equity_is_refused_and_not_trimmed():
    assert decide(buy(10_000), DEFAULTS).approved_usd == 500
    assert told(decide(buy("10000.01"), DEFAULTS)) == refused(
        "ORDER_EXCEEDS_EQUITY | 10000.00 | 10000.01"
    )


def test_buy_of_one_token_too_many_is_refused_counting_buys_in_flight():
    case = buy(positions=SEVEN, buys_in_flight=(held("SOL", "0.50"),))

    assert told(decide(case, DEFAULTS)) == refused("MAX_OPEN_POSITIONS | 8 | 9")


@pytest.mark.parametrize("eighth", [held("JUP", 10), held("SOL", "0.49")])
def test_buy_needs_no_new_slot_for_a_held_token_and_dust_takes_none(eighth):
    assert told(decide(buy(positions=[*SEVEN, eighth]), DEFAULTS)) == APPROVED


@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        ({"require_verified": False}, {"verified": False}),
        ({"min_token_age": "0s"}, {"token_age": None}),
        ({"accept_powers": ["freeze", "delegate"]}, {"powers": ("freeze", "delegate")}),
    ],
)
def test_buy_passes_a_token_rule_that_the_operator_waived(settings, changes):
    assert told(decide(buy(**changes), policy(**settings))) == APPROVED


@pytest.mark.parametrize(
    ("accepted", "powers", "reason"),
    [
        (["freeze"], ("freeze", "delegate"), "TOKEN_POWERS | freeze | delegate"),
        (["freeze", "delegate"], None, "TOKEN_POWERS | freeze, delegate | unknown"),
    ],
)
def test_buy_is_refused_for_the_powers_that_were_not_accepted(accepted, powers, reason):
    assert told(decide(buy(powers=powers), policy(accept_powers=accepted))) == refused(reason)
