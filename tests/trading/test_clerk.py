from datetime import timedelta
from decimal import Decimal

import pytest

from autohedge.domain.desk import Usage
from autohedge.domain.errors import BudgetSpentError
from autohedge.trading.clerk import RunClerk

CALL = Usage(1, 1_000, Decimal("0.75"))


@pytest.mark.parametrize(
    "cap", [{"max_calls_per_run": 2}, {"max_tokens_per_run": 2_999}, {"max_tokens_per_day": 2_999}]
)
def test_call_that_could_pass_a_cap_is_not_made(make_world, cap):
    clerk = RunClerk(make_world(agents=cap | {"max_spend_per_day": "$9"}).context, "r1")
    clerk.reserve(CALL)
    clerk.reserve(CALL)

    with pytest.raises(BudgetSpentError, match=next(iter(cap))):
        clerk.reserve(CALL)


def test_days_spend_survives_a_restart_alerts_and_returns_the_next_day(world):
    for _ in range(2):
        RunClerk(world.context, "r1").reserve(CALL)  # never settled, as after a crash
        world.restart()

    with pytest.raises(BudgetSpentError, match=r"\$2.00"):
        RunClerk(world.context, "r2").reserve(CALL)
    assert world.alert_kinds() == ["budget_spent"]

    world.tick(86_400)
    RunClerk(world.context, "r3").reserve(CALL)
    assert (world.books.day.model_usage, world.books.model_usage.calls) == (CALL, 3)


def test_settling_returns_what_a_call_did_not_use(world):
    clerk, used = RunClerk(world.context, "r1"), Usage(1, 10, Decimal("0.01"))
    clerk.reserve(CALL)

    clerk.settle(CALL, used)

    assert (clerk.usage, world.books.day.model_usage) == (used, used)


def test_refund_goes_to_the_day_that_was_charged(world):
    clerk, used = RunClerk(world.context, "r1"), Usage(1, 10, Decimal("0.01"))
    clerk.reserve(CALL)
    world.clock.time += timedelta(days=1)  # with no guard to turn the day, as in `ask`
    clerk.reserve(CALL)

    clerk.settle(CALL, used)
    assert world.books.day.model_usage == CALL
    clerk.settle(CALL, used)
    assert world.books.day.model_usage == used
