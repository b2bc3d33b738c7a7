"""GeckoTerminal: a token's pools, and a pool's candles."""

import math
from decimal import Decimal

import httpx

from autohedge.clients import fields
from autohedge.clients.budget import RequestBudget
from autohedge.clients.fields import dig
from autohedge.clients.http import HttpService, Params
from autohedge.domain.errors import RateLimitedError, ServiceError
from autohedge.domain.market import Lane
from autohedge.domain.money import ZERO
from autohedge.domain.tokens import SOL, USDC

MAX_CANDLES = 1_000
HISTORY_DAYS = 180
PAUSE_SECONDS = 20.0  # after a 429, which names no time
LATEST_START = 2**32
_TIMEFRAMES = {
    "1s": ("second", 1),
    "1m": ("minute", 1),
    "5m": ("minute", 5),
    "15m": ("minute", 15),
    "1h": ("hour", 1),
    "4h": ("hour", 4),
    "12h": ("hour", 12),
    "1d": ("day", 1),
}

CandleRow = tuple[int, float, float, float, float, float]  # start, open, high, low, close, volume


class HistoryEndError(ServiceError):
    """The candles asked for are older than the service keeps."""


class Gecko:
    def __init__(self, base_url: str, requests_per_minute: int) -> None:
        self._http = HttpService("GeckoTerminal", base_url)
        self._budget = RequestBudget(requests_per_minute, 0, entry_per_minute=requests_per_minute)

    def best_pool(self, mint: str) -> str:
        """The address of a deep and active pool, against SOL or USDC if there is one."""
        pools = dig(self._get(f"/networks/solana/tokens/{mint}/pools", {}), "data")
        usable = [pool for pool in pools if _address(pool)] if isinstance(pools, list) else []
        if not usable:
            raise ServiceError("GeckoTerminal lists no pool for this token")
        return _address(max(usable, key=lambda pool: _rank(pool, mint)))

    def candles(
        self, pool: str, mint: str, interval: str, limit: int, before: int | None = None
    ) -> list[CandleRow]:
        """In dollars, as served: newest first, and the newest may still be forming."""
        timeframe, aggregate = _TIMEFRAMES[interval]
        params: dict[str, str | int] = {
            "aggregate": aggregate,
            "limit": min(limit, MAX_CANDLES),
            "currency": "usd",
            "token": mint,  # or the prices may be those of the pool's other token
        }
        if before is not None:
            params["before_timestamp"] = before
        body = self._get(f"/networks/solana/pools/{pool}/ohlcv/{timeframe}", params)
        rows = dig(body, "data", "attributes", "ohlcv_list")
        if not isinstance(rows, list):
            raise ServiceError("GeckoTerminal's answer holds no candles")
        return [row for row in map(_candle, rows) if row]

    def close(self) -> None:
        self._budget.close()
        self._http.close()

    def _get(self, path: str, params: Params) -> object:
        try:
            self._budget.acquire(Lane.ENTRY)
        except RateLimitedError as error:
            raise RateLimitedError(f"GeckoTerminal: {error}") from None
        reply = self._http.request("GET", path, params=params)
        if reply.status == httpx.codes.TOO_MANY_REQUESTS:
            self._budget.pause(PAUSE_SECONDS)
        if reply.status == httpx.codes.UNAUTHORIZED and "before_timestamp" in params:
            raise HistoryEndError(f"GeckoTerminal serves only the last {HISTORY_DAYS} days")
        return self._http.json(self._http.check(reply))


def _address(pool: object) -> str:
    """Empty unless it is safe to put in a path."""
    address = fields.text(dig(pool, "attributes", "address")) or ""
    return address if address.replace("-", "").replace("_", "").isalnum() else ""


def _rank(pool: object, mint: str) -> tuple[bool, bool, Decimal]:
    sides = [
        dig(pool, "relationships", side, "data", "id") for side in ("base_token", "quote_token")
    ]
    major = any(f"solana_{other}" in sides for other in (SOL.mint, USDC.mint) if other != mint)
    reserve = fields.quoted_number(dig(pool, "attributes", "reserve_in_usd")) or ZERO
    volume = fields.quoted_number(dig(pool, "attributes", "volume_usd", "h24")) or ZERO
    # The lesser of the two, so that neither an idle pool nor a shallow, churned one wins.
    return volume > 0, major, min(reserve, volume)


def _candle(row: object) -> CandleRow | None:
    if not isinstance(row, list) or len(row) < 6:
        return None
    start, volume = fields.count(row[0]), fields.number(row[5])
    prices = [float(fields.number(value) or 0) for value in row[1:5]]
    if start is None or start > LATEST_START or min(prices) <= 0:
        return None
    known_volume = float(volume) if volume is not None and volume >= 0 else math.nan
    # The open is the previous close, which can lie outside the range served.
    return start, prices[0], max(prices), min(prices), prices[3], known_volume
