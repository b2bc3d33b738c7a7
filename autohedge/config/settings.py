"""The shape of autohedge.toml."""

from collections import Counter
from datetime import timedelta
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from math import ceil
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    HttpUrl,
    ValidationError,
    model_validator,
)

from autohedge.config.agents import AgentSettings
from autohedge.config.contradictions import check_limits
from autohedge.config.monitoring import MonitoringSettings
from autohedge.config.schedule import CronLine
from autohedge.config.tokens import TokenSettings, TokenTables, allow_tokens
from autohedge.domain.tokens import SOL, USDC, canonical_symbol
from autohedge.domain.units import Dollars, Duration, Percent, Section, duration_text
from autohedge.risk.limits import Limits, Policy

MINTS_PER_PRICE_REQUEST = 50


def _at_least_a_second(span: timedelta) -> timedelta:
    if span < timedelta(seconds=1):
        raise ValueError('must be at least "1s"')
    return span


def _at_least_a_day(span: timedelta) -> timedelta:
    if span < timedelta(days=1):
        raise ValueError('must be at least "1d"')
    return span


def _less_than_all(share: Decimal) -> Decimal:
    if share >= 1:
        raise ValueError('must be under "100%"')
    return share


def _web_address(text: str) -> str:
    try:
        return str(HttpUrl(text))
    except ValidationError:
        raise ValueError("must be a URL that starts with https:// or http://") from None


def _time_zone(name: object) -> ZoneInfo:
    if isinstance(name, ZoneInfo):
        return name
    try:
        return ZoneInfo(str(name))
    except (KeyError, ValueError, OSError):
        zones = {zone.rpartition("/")[2].lower(): zone for zone in sorted(available_timezones())}
    city = str(name).rpartition("/")[2].lower()
    likely = get_close_matches(city, zones, n=1, cutoff=0.8) if city.isascii() else []
    # Etc/GMT+2 lies west of Greenwich, which is not what someone who types an offset means.
    if likely and not any(char.isdigit() for char in city):
        raise ValueError(f'{name!r} is not a time zone; did you mean "{zones[likely[0]]}"?')
    raise ValueError(f'{name!r} is not a time zone; use a name such as "UTC" or "Europe/Berlin"')


Cost = Annotated[Percent, AfterValidator(_less_than_all)]
Interval = Annotated[Duration, AfterValidator(_at_least_a_second)]
Symbol = Annotated[str, AfterValidator(canonical_symbol)]
Url = Annotated[str, AfterValidator(_web_address)]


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


class BacktestSettings(Section):
    swap_fee: Cost = Decimal("0.001")
    slippage: Cost = Decimal("0.001")


class GuardSettings(Section):
    every: Interval = timedelta(seconds=10)
    record_every: Interval = timedelta(minutes=1)


class LedgerSettings(Section):
    keep_history: Annotated[Duration, AfterValidator(_at_least_a_day)] = timedelta(days=180)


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
    timezone: Annotated[ZoneInfo, BeforeValidator(_time_zone)] = ZoneInfo("UTC")
    paper: PaperSettings = PaperSettings()
    backtest: BacktestSettings = BacktestSettings()
    agents: AgentSettings = AgentSettings()
    watchlist: tuple[Watchlist, ...] = ()
    tokens: TokenTables = Field(default_factory=dict[str, TokenSettings])
    limits: Limits = Limits()
    guard: GuardSettings = GuardSettings()
    ledger: LedgerSettings = LedgerSettings()
    services: ServiceSettings = ServiceSettings()
    monitoring: MonitoringSettings = MonitoringSettings()

    @cached_property
    def policy(self) -> Policy:
        listed = [symbol for watchlist in self.watchlist for symbol in watchlist.tokens or ()]
        return Policy(self.limits, allow_tokens(listed, self.tokens, self.limits))

    @cached_property
    def symbols_by_mint(self) -> dict[str, str]:
        return {token.mint: token.symbol for token in self.policy.tokens.values()}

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
        self._check_guard_fits_budget()
        return self

    def _check_guard_fits_budget(self) -> None:
        """Polling may take half of Jupiter's budget: exits and entries need the rest."""
        mints = {USDC.mint, SOL.mint, *(token.mint for token in self.policy.tokens.values())}
        per_round = ceil(len(mints) / MINTS_PER_PRICE_REQUEST)
        budget = self.services.jupiter_requests_per_minute
        needed = ceil(2 * per_round * timedelta(minutes=1) / self.guard.every)
        if needed > budget:
            raise ValueError(
                f"guard.every: pricing {len(mints)} mints every {duration_text(self.guard.every)} "
                f"takes more than half of services.jupiter_requests_per_minute ({budget}); "
                f'set every = "{ceil(2 * per_round * 60 / budget)}s" or longer, or raise the '
                f"budget to {needed} if your Jupiter plan allows it"
            )
