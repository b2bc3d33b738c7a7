"""A local Jupiter, candle service, news feed and Solana node on one loopback port."""

import re
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Self

from autohedge.domain.errors import BadInputError
from autohedge.sandbox.blocks import Blocks
from autohedge.sandbox.faults import Fault, Faults, Outage, outage_reply
from autohedge.sandbox.history_feeds import HistoryFeeds
from autohedge.sandbox.market import Market
from autohedge.sandbox.price_feed import PriceFeed
from autohedge.sandbox.quotes import quote_only
from autohedge.sandbox.tape import Tape
from autohedge.sandbox.wire import LoopbackServer, Reply, Request, json_reply

_ROUTE_PATTERNS = {
    "price": "GET /price/v3",
    "tokens": "GET /tokens/v2/search",
    "order": "GET /swap/v2/order",
    "pools": r"GET /api/v2/networks/solana/tokens/\w+/pools",
    "ohlcv": r"GET /api/v2/networks/solana/pools/\w+/ohlcv/\w+",
    "news": r"GET /news\.xml",
}


class Sandbox:
    """Serves while its `with` block runs."""

    def __init__(
        self, tape: Tape, mode: str = "paper", seed: int = 0, fault_rate: float = 0.0
    ) -> None:
        if mode not in ("paper", "live"):
            raise BadInputError(f'The sandbox\'s mode is "paper" or "live", not {mode!r}.')
        self.tape = tape
        self.mode = mode
        self.faults = Faults(seed, fault_rate)
        self.market = Market(tape)
        self.mints = {symbol: each.token for symbol, each in self.market.listings.items()}
        self.requests = Counter[str]()
        self.wallet: str | None = None
        self.feed = PriceFeed(self.market, Blocks(), seed)
        history = HistoryFeeds(self.market)
        self._handlers: dict[str, Callable[[Request, Fault | None], Reply]] = {
            "price": self.feed.prices,
            "tokens": self.feed.search,
            "order": partial(quote_only, self.market),
            "pools": history.pools,
            "ohlcv": history.ohlcv,
            "news": history.news,
        }
        self._count_lock = threading.Lock()

    def __enter__(self) -> Self:
        self.tape.start()
        self._server = LoopbackServer(self.answer)
        self.jupiter_url = self._server.url
        self.candles_url = f"{self._server.url}/api/v2"
        self.rpc_url = f"{self._server.url}/rpc"
        self.news_url = f"{self._server.url}/news.xml"
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop()

    def answer(self, request: Request) -> Reply:
        line = f"{request.method} {request.path}"
        route = next(
            (name for name, form in _ROUTE_PATTERNS.items() if re.fullmatch(form, line)), ""
        )
        if not route:
            return json_reply({"error": "Not found"}, 404)
        with self._count_lock:
            self.requests[route] += 1
        fault = self.faults.draw(route, route == "order" and "taker" in request.query)
        if isinstance(fault, Outage):
            return outage_reply(fault)
        try:
            return self._handlers[route](request, fault)
        except ValueError as refusal:
            return json_reply({"error": str(refusal)}, 400)
