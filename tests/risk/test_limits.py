import pytest
from pydantic import ValidationError

from autohedge.risk.limits import ACCOUNT_WIDE, Limits
from tests.risk.cases import policy_with


def test_token_has_its_own_limits_and_a_dropped_one_has_the_accounts():
    policy = policy_with(Limits(max_risk_score=70), JUP={"max_risk_score": 30})

    assert [policy.limits_for(s).max_risk_score for s in ("JUP", "WIF", "DROPPED")] == [30, 70, 70]


def test_entry_needs_gas_for_the_reserve_a_fee_and_rent():
    limits = Limits(sol_reserve="1 SOL", max_network_fee="0.2 SOL", max_rent="0.03 SOL")

    assert limits.entry_gas_lamports == 1_230_000_000


def test_every_account_wide_name_is_a_setting():
    assert Limits.model_fields.keys() >= ACCOUNT_WIDE


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_order", 5),
        ("max_order", "-5%"),
        ("max_orders", "5%"),
        ("min_hold", 30),
        ("max_open_positions", 0),
        ("max_daily_trades", 0),
        ("max_losing_streak", 0),
        ("max_failure_streak", 0),
        ("max_risk_score", -1),
        ("max_risk_score", 101),
        ("accept_powers", ["mint"]),
        ("sell_all_on", ["boredom"]),
    ],
)
def test_setting_that_makes_no_sense_is_refused_by_name(name, value):
    with pytest.raises(ValidationError, match=name):
        Limits(**{name: value})


def test_limits_cannot_be_changed_once_made():
    with pytest.raises(ValidationError, match="frozen"):
        Limits().max_open_positions = 99
