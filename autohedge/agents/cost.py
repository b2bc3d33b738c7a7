"""What a watchlist's model calls will come to, before any has been made."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from autohedge.agents.answers import PICKS_MAX
from autohedge.config.agents import ModelPrice
from autohedge.config.schedule import cron_trigger
from autohedge.config.settings import Watchlist
from autohedge.domain.desk import Usage
from autohedge.risk.limits import Policy

MONTH_DAYS = 30
# Assumed, in tokens: a brief with its prompt and schema, and an answer with no reasoning.
_BRIEF_TOKENS, _ANSWER_TOKENS = 1_000, 150
_MARKET_SUMMARY_TOKENS = 70


def usage_of(input_tokens: int, output_tokens: int, price: ModelPrice | None) -> Usage:
    usd = price.usd(input_tokens, output_tokens) if price else Decimal(0)
    return Usage(1, input_tokens + output_tokens, usd)


def full_pass(subjects: int, prices_by_role: Mapping[str, ModelPrice | None]) -> Usage:
    """A run in which no stage is skipped, repaired or objected to."""
    director_tokens = _BRIEF_TOKENS + subjects * _MARKET_SUMMARY_TOKENS
    director = usage_of(director_tokens, subjects * _ANSWER_TOKENS, prices_by_role["director"])
    reviews = [
        usage_of(_BRIEF_TOKENS, _ANSWER_TOKENS, price)
        for role, price in prices_by_role.items()
        if role != "director"
    ]
    return sum(reviews * subjects, director)


def subjects_of(watchlist: Watchlist, policy: Policy) -> int:
    return len(watchlist.tokens or ()) or min(len(policy.tokens), PICKS_MAX)


def runs_in_a_month(watchlist: Watchlist, zone: ZoneInfo, now: datetime) -> int:
    if watchlist.every:
        return round(timedelta(days=MONTH_DAYS) / watchlist.every)
    return cron_trigger(str(watchlist.cron), zone).count(now.astimezone(zone).date(), MONTH_DAYS)
