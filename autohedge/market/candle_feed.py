"""Recent closed candles of each token, fetched only when a new one can have closed."""

import math
import threading
from dataclasses import dataclass, field

from autohedge.clients.gecko import Gecko
from autohedge.domain.clock import Clock
from autohedge.domain.errors import ServiceError
from autohedge.market.candles import INTERVAL_SECONDS, Candles
from autohedge.market.indicators import CORRELATION_CANDLES

RETRY_SECONDS = 60  # after a fetch that failed or brought nothing new
MAX_AGE_CANDLES = 3
MIN_MAX_AGE_SECONDS = 30


@dataclass
class _Series:
    candles: Candles
    pool: str | None = None
    problem: str = ""
    fetched_at: float = -math.inf
    lock: threading.Lock = field(default_factory=threading.Lock)


class CandleFeed:
    def __init__(self, gecko: Gecko, interval: str, clock: Clock) -> None:
        self._gecko = gecko
        self._interval = interval
        self._seconds = INTERVAL_SECONDS[interval]
        self._clock = clock
        self._series: dict[str, _Series] = {}

    def recent(self, mint: str) -> Candles:
        """Raises ServiceError, with the cause, if there are none or they are old."""
        series = self._series.get(mint) or self._series.setdefault(
            mint, _Series(Candles.from_rows([], self._seconds))
        )
        with series.lock:  # two watchlists that want one token share one request
            now = self._clock.now().timestamp()
            may_retry = abs(now - series.fetched_at) >= min(self._seconds, RETRY_SECONDS)
            if may_retry and self._age_seconds(series, now) >= self._seconds:
                self._refresh(series, mint, now)
            age_seconds = self._age_seconds(series, now)
            if age_seconds <= max(MAX_AGE_CANDLES * self._seconds, MIN_MAX_AGE_SECONDS):
                return series.candles
            if series.problem:
                raise ServiceError(f"no recent candles: {series.problem}")
            series.pool = None  # it has gone quiet, so look for a better one next time
            if not series.candles:
                raise ServiceError("no candles: the token's pool has none that have closed")
            raise ServiceError(f"old candles: the newest closed {age_seconds / 60:,.0f} min ago")

    def _age_seconds(self, series: _Series, now: float) -> float:
        if not series.candles:
            return math.inf
        return now - int(series.candles.start[-1]) - self._seconds

    def _refresh(self, series: _Series, mint: str, now: float) -> None:
        series.fetched_at = now
        try:
            series.pool = series.pool or self._gecko.best_pool(mint)
            rows = self._gecko.candles(series.pool, mint, self._interval, CORRELATION_CANDLES + 1)
        except ServiceError as error:
            series.problem = str(error)
        else:
            # `now` is from before the request: a candle that closed since may be incomplete.
            series.candles = Candles.from_rows(rows, self._seconds).closed_by(now)
            series.problem = ""
