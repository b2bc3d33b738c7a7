"""Where the profit and the refusals came from. SQLite does the sums, however long the history."""

from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from autohedge.domain.money import CENT, ZERO
from autohedge.ledger.snapshot import Snapshot

NO_WATCHLIST = "(none)"
UNATTRIBUTED = "(other)"

_FILLS = """
    SELECT json_extract(record, '$.fill.token.symbol'), json_extract(record, '$.watchlist'),
        count(*), total(json_extract(record, '$.fill.network_fee_usd')),
        total(json_extract(record, '$.realised_usd'))
    FROM fills GROUP BY 1, 2"""
_PAID_RUNS = """
    WITH paid AS MATERIALIZED (
        SELECT id, json_extract(record, '$.watchlist') AS watchlist,
            CAST(json_extract(record, '$.usage.usd') AS REAL) AS usd
        FROM runs WHERE usd > 0)"""
_SPEND_BY_WATCHLIST = f"{_PAID_RUNS} SELECT watchlist, total(usd) FROM paid GROUP BY 1"
# A run's cost is known only as a whole, so each answer about a token takes an equal share.
_SPEND_BY_TOKEN = f"""{_PAID_RUNS}
    SELECT symbol, total(share) FROM (
        SELECT json_extract(record, '$.event.symbol') AS symbol,
            usd / count(*) OVER (PARTITION BY paid.id) AS share
        FROM paid JOIN agent_answers ON run_id = paid.id
        WHERE symbol IS NOT NULL AND json_extract(record, '$.event.kind') IN ('answer', 'error'))
    GROUP BY 1"""
# With a lone max(), SQLite takes the bare columns from the row that has it.
_REFUSALS = """
    SELECT json_extract(value, '$[0]'), count(DISTINCT CASE state WHEN 'refused' THEN number END),
        count(DISTINCT CASE WHEN state != 'refused' THEN number END),
        json_extract(value, '$[1]'), json_extract(value, '$[2]'), max(number)
    FROM orders, json_each(record, '$.reasons') GROUP BY 1 ORDER BY 2 DESC, 3 DESC, 1"""


@dataclass
class Profit:
    fills: int = 0
    fees_usd: Decimal = ZERO  # already taken from the next two
    realised_usd: Decimal = ZERO
    open_usd: Decimal = ZERO
    model_usd: Decimal = ZERO

    @property
    def net_usd(self) -> Decimal:
        return self.realised_usd + self.open_usd - self.model_usd


class Profits(NamedTuple):
    total: Profit
    by_token: dict[str, Profit]  # best first; each table adds up to the total
    by_watchlist: dict[str, Profit]


class Refusals(NamedTuple):
    code: str
    refused: int
    cut: int
    last_limit: str
    last_observed: str


def read_profits(snapshot: Snapshot, symbols: set[str]) -> Profits:
    """`symbols` have prices. Any other that a model spoke of, it may have made up."""
    books, total = snapshot.books, Profit()
    tokens, watchlists = defaultdict[str, Profit](Profit), defaultdict[str, Profit](Profit)
    for symbol, watchlist, fills, fees_usd, realised_usd in snapshot.query(_FILLS):
        for profit in (total, tokens[symbol], watchlists[watchlist or NO_WATCHLIST]):
            profit.fills += fills
            profit.fees_usd += Decimal(fees_usd)
            profit.realised_usd += Decimal(realised_usd)
    for position in books.positions.values():
        watchlist = watchlists[position.watchlist or NO_WATCHLIST]
        for profit in (total, tokens[position.token.symbol], watchlist):
            profit.open_usd += position.value_usd - position.cost_usd
    for symbol, usd in snapshot.query(_SPEND_BY_TOKEN):
        if symbol in symbols or symbol in tokens:
            tokens[symbol].model_usd = Decimal(usd)
    for name, usd in snapshot.query(_SPEND_BY_WATCHLIST):
        watchlists[name].model_usd = Decimal(usd)
    total.model_usd = books.model_usage.usd
    total.realised_usd = books.equity_usd - books.contributed_usd - total.open_usd
    return Profits(total, _ranked(tokens, total), _ranked(watchlists, total))


def read_refusals(snapshot: Snapshot) -> list[Refusals]:
    return [Refusals(*row[:-1]) for row in snapshot.query(_REFUSALS)]


def _ranked(parts: dict[str, Profit], total: Profit) -> dict[str, Profit]:
    """What no part explains comes last: failed swaps' fees, and gains on withdrawn tokens."""
    ranked = dict(sorted(parts.items(), key=lambda part: -part[1].net_usd))
    rest = Profit(
        realised_usd=total.realised_usd - sum(each.realised_usd for each in parts.values()),
        model_usd=total.model_usd - sum(each.model_usd for each in parts.values()),
    )
    if max(abs(rest.realised_usd), abs(rest.model_usd)) >= CENT:
        ranked[UNATTRIBUTED] = rest
    return ranked
