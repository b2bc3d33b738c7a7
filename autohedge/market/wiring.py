"""Builds the live market from the settings."""

import math
from datetime import timedelta

from pydantic import SecretStr

from autohedge.clients.budget import RequestBudget
from autohedge.clients.gecko import Gecko
from autohedge.clients.jupiter import PRICE_BATCH, Jupiter
from autohedge.config.secrets import Secrets
from autohedge.config.settings import Settings
from autohedge.domain.clock import Clock
from autohedge.market.live import PRICE_REUSE, LiveMarket
from autohedge.market.news import News


def build_jupiter(settings: Settings, secrets: Secrets) -> Jupiter:
    services = settings.services
    polls_per_minute = math.ceil(timedelta(minutes=1) / settings.guard.every)
    requests_per_poll = math.ceil((len(settings.policy.tokens) + 1) / PRICE_BATCH)  # with SOL
    budget = RequestBudget(
        services.jupiter_requests_per_minute, polls_per_minute * requests_per_poll
    )
    return Jupiter(services.jupiter_url, _reveal(secrets.jupiter_api_key), budget)


def build_market(settings: Settings, jupiter: Jupiter, clock: Clock) -> LiveMarket:
    services = settings.services
    gecko = Gecko(services.candles_url, services.candle_requests_per_minute)
    price_reuse = min(PRICE_REUSE, settings.guard.every)
    return LiveMarket(jupiter, gecko, services.candle_interval, clock, price_reuse)


def build_news(settings: Settings, secrets: Secrets, clock: Clock) -> News:
    services = settings.services
    return News(services.news_feeds, services.exa_url, _reveal(secrets.exa_api_key), clock)


def _reveal(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
