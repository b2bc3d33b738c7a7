from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from autohedge.clients.budget import RequestBudget
from autohedge.domain.errors import RateLimitedError
from autohedge.domain.market import Lane


def manual(total, guard):
    clock = SimpleNamespace(seconds=0)
    return RequestBudget(total, guard, monotonic=lambda: clock.seconds), clock


def granted(budget, lane, attempts=100):
    slots = 0
    for _ in range(attempts):
        try:
            budget.acquire(lane)
        except RateLimitedError:
            continue
        slots += 1
    return slots


def test_exits_take_every_slot_but_the_guards_until_the_window_slides():
    budget, clock = manual(30, 6)
    assert (granted(budget, Lane.EXIT), granted(budget, Lane.GUARD)) == (24, 6)
    clock.seconds = 59.9
    assert granted(budget, Lane.EXIT) == 0
    clock.seconds = 60
    assert granted(budget, Lane.EXIT) == 24


def test_entry_past_its_share_waits_until_closed_and_leaves_exits_theirs():
    budget, _ = manual(30, 6)
    assert granted(budget, Lane.ENTRY, 6) == 6
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(budget.acquire, Lane.ENTRY)
        with pytest.raises(TimeoutError):
            waiting.result(0.05)
        budget.close()
        with pytest.raises(RateLimitedError, match="stopping"):
            waiting.result(30)
    assert granted(budget, Lane.EXIT) == 18


def test_entry_that_waits_gets_the_next_free_slot():
    assert granted(RequestBudget(10, 1, window_seconds=0.05), Lane.ENTRY, 5) == 5


@pytest.mark.parametrize(("every", "per_minute", "polls"), [(9.99, 6, 120), (1, 60, 30)])
def test_guard_is_served_when_early_and_spaced_when_too_fast(every, per_minute, polls):
    budget, clock = manual(30, per_minute)
    served = 0
    for tick in range(120):
        clock.seconds = tick * every
        served += granted(budget, Lane.GUARD, 1)
    assert served == polls
    assert granted(budget, Lane.EXIT) >= 15


def test_pause_holds_exits_only_briefly():
    budget, clock = manual(30, 6)
    budget.pause(40)
    assert granted(budget, Lane.EXIT, 1) == 0
    clock.seconds = 5
    assert (granted(budget, Lane.EXIT, 1), granted(budget, Lane.GUARD, 1)) == (1, 0)
