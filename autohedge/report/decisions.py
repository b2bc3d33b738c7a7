"""The newest decisions, each with its reasoning."""

from datetime import datetime
from typing import NamedTuple

from autohedge.clients.fields import dig
from autohedge.domain.desk import DeskEvent
from autohedge.domain.orders import Order
from autohedge.ledger.records import Run
from autohedge.ledger.snapshot import Snapshot
from autohedge.ledger.sqlite import Ledger
from autohedge.trading.story import Story, story_of_order, story_of_run

DECISIONS_SHOWN = 300
_LESSER_SHARE = 3  # refusals and holds have allowances of their own, or they would bury the fills

_ORDERS = "SELECT id FROM orders WHERE (state = 'refused') = ? ORDER BY number DESC LIMIT ?"
_RUNS_WITH_NO_ORDER = """
    SELECT id FROM runs
    WHERE NOT EXISTS (SELECT 1 FROM orders WHERE run_id = runs.id)
        AND (json_extract(record, '$.state') = 'error' OR EXISTS (
            SELECT 1 FROM agent_answers AS events
            WHERE run_id = runs.id AND json_extract(events.record, '$.event.kind') = 'answer'))
    ORDER BY number DESC LIMIT ?"""


class Decision(NamedTuple):
    time: datetime
    story: Story  # of one order, or of a run that made none


def read_decisions(ledger: Ledger, snapshot: Snapshot, most: int) -> list[Decision]:
    """Newest first."""
    lesser = max(1, most // _LESSER_SHARE)
    order_ids = [
        *snapshot.query(_ORDERS, False, most).scalars(),
        *snapshot.query(_ORDERS, True, lesser).scalars(),
    ]
    order_ids.sort(key=lambda order_id: -int(order_id[1:]))
    orders = [order for known in order_ids for order in snapshot.history(Order, id=known)]
    run_ids = snapshot.query(_RUNS_WITH_NO_ORDER, lesser).scalars().all()
    runs = [run for known in run_ids for run in snapshot.history(Run, id=known)]
    decisions = [Decision(order.time, story_of_order(ledger, order)) for order in orders]
    decisions += [Decision(run.time, story_of_run(ledger, run)) for run in runs]
    return sorted(decisions, key=lambda decision: decision.time, reverse=True)


def news_shown(event: DeskEvent) -> list[str]:
    """The news that an agent was shown."""
    items = dig(event.data, "handoff", "outside_data", "news")
    shown = items if isinstance(items, list) else []
    return [f"{dig(item, 'title')} ({dig(item, 'source')})" for item in shown]
