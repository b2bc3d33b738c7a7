"""The shape of autohedge.toml."""

from collections import Counter
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, HttpUrl, model_validator

from autohedge.config.agents import AgentSettings
from autohedge.config.contradictions import check_limits
from autohedge.config.schedule import CronLine
from autohedge.config.tokens import TokenSettings, TokenTables, allow_tokens
from autohedge.domain.tokens import canonical_symbol
from autohedge.domain.units import Dollars, Duration, Section
from autohedge.risk.limits import Limits, Policy


def _at_least_a_second(span: timedelta) -> timedelta:
    if span < timedelta(seconds=1):
        raise ValueError('must be at least "1s"')
    return span


Interval = Annotated[Duration, AfterValidator(_at_least_a_second)]
Symbol = Annotated[str, AfterValidator(canonical_symbol)]
Url = Annotated[str, AfterValidator(lambda url: str(HttpUrl(url)))]


class Watchlist(Section):
    name: str = Field(pattern=r"^\w[\w .-]{0,39}$")
    task: str = Field(min_length=1, max_length=2_000)
    tokens: tuple[Symbol, ...] | None = Field(None, min_length=1)
    every: Interval | None = None
    cron: CronLine | None = None
    deadline: Interval = timedelta(minutes=4)

    @model_validator(mode="after")
    def _has_one_schedule(self) -> Self:
        if (self.every is None) == (self.cron is None):
            raise ValueError('needs either every = "1h" or cron = "0 * * * *", and not both')
        return self


class PaperSettings(Section):
    cash: Dollars = Decimal(10_000)
    network_fee: Dollars = Decimal("0.02")


class GuardSettings(Section):
    every: Interval = timedelta(seconds=10)
    record_every: Interval = timedelta(minutes=1)


class ServiceSettings(Section):
    jupiter_url: Url = "https://api.jup.ag"
    jupiter_requests_per_minute: int = Field(30, ge=10)
    candles_url: Url = "https://api.geckoterminal.com/api/v2"
    candle_requests_per_minute: int = Field(10, ge=1)
    candle_interval: Literal["1s", "1m", "5m", "15m", "1h", "4h", "12h", "1d"] = "1h"
    news_feeds: tuple[Url, ...] = (
        "https://www.coindesk.com/arc/outboundfeeds/rss/",
        "https://cointelegraph.com/rss",
        "https://decrypt.co/feed",
    )
    exa_url: Url = "https://api.exa.ai"


class Settings(Section):
    mode: Literal["paper", "live"] = "paper"
    timezone: ZoneInfo = ZoneInfo("UTC")
    paper: PaperSettings = PaperSettings()
    agents: AgentSettings = AgentSettings()
    watchlist: tuple[Watchlist, ...] = ()
    tokens: TokenTables = Field(default_factory=dict[str, TokenSettings])
    limits: Limits = Limits()
    guard: GuardSettings = GuardSettings()
    services: ServiceSettings = ServiceSettings()

    @cached_property
    def policy(self) -> Policy:
        listed = [symbol for watchlist in self.watchlist for symbol in watchlist.tokens or ()]
        return Policy(self.limits, allow_tokens(listed, self.tokens, self.limits))

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for name, count in Counter(each.name.casefold() for each in self.watchlist).items():
            if count > 1:
                raise ValueError(f'watchlist.name: duplicate name "{name}"; give each its own')
        if self.watchlist and not self.policy.tokens:
            raise ValueError(
                "watchlist.tokens: no token is allowed; name some, or add [tokens.SOL]"
            )
        check_limits(self.policy)
        return self
