"""The part of a Swap V2 order that needs no wallet."""

from uuid import uuid4

from autohedge.domain.tokens import SOL, USDC
from autohedge.sandbox.market import BPS, Market, Quote
from autohedge.sandbox.wire import Json, Request

U64_MAX = 2**64 - 1
_AUTOMATIC_SLIPPAGE_BPS = 150  # wider than a careful client allows: Jupiter promises no ceiling


def read_quote(market: Market, request: Request, surcharge_bps: int = 0) -> Quote:
    in_raw = request.integer("amount", U64_MAX)
    sold = market.by_mint.get(request.query.get("inputMint", ""))
    bought = market.by_mint.get(request.query.get("outputMint", ""))
    quote = market.quote(sold, bought, in_raw, surcharge_bps) if sold and bought else None
    if quote is None:
        raise ValueError("Failed to get quotes")
    return quote


def read_slippage_bps(request: Request) -> int:
    return request.integer("slippageBps", BPS, default=_AUTOMATIC_SLIPPAGE_BPS)


def minimum_out(quote: Quote, slippage_bps: int) -> int:
    return -(-quote.out_raw * (BPS - slippage_bps) // BPS)


def fee_mint(quote: Quote) -> str:
    mints = (quote.sold.token.mint, quote.bought.token.mint)
    return next((mint for mint in (SOL.mint, USDC.mint) if mint in mints), mints[0])


def quote_body(quote: Quote, slippage_bps: int, request: Request) -> Json:
    impact = quote.out_usd / quote.in_usd - 1
    legs = {
        "inputMint": quote.sold.token.mint,
        "outputMint": quote.bought.token.mint,
        "inAmount": str(quote.in_raw),
        "outAmount": str(quote.out_raw),
    }
    pool = (quote.sold if quote.bought.token == USDC else quote.bought).pool
    hop = {"ammKey": pool, "label": "Sandbox"} | legs
    return legs | {
        "requestId": str(uuid4()),
        "otherAmountThreshold": str(minimum_out(quote, slippage_bps)),
        "swapMode": "ExactIn",
        "slippageBps": slippage_bps,
        "priceImpact": impact * 100,
        "priceImpactPct": f"{impact:.18f}",
        "inUsdValue": quote.in_usd,
        "outUsdValue": quote.out_usd,
        "swapUsdValue": quote.in_usd,
        "routePlan": [{"swapInfo": hop, "percent": 100, "bps": BPS, "usdValue": quote.in_usd}],
        "feeMint": fee_mint(quote),
        "feeBps": quote.fee_bps + quote.surcharge_bps,
        "platformFee": {"feeBps": quote.fee_bps, "feeMint": fee_mint(quote)},
        "router": "metis",
        "swapType": "aggregator",
        "mode": "manual" if {"slippageBps", "excludeRouters"} & set(request.query) else "ultra",
        "taker": None,
        "transaction": None,
        "gasless": False,
        "signatureFeeLamports": 0,
        "signatureFeePayer": None,
        "prioritizationFeeLamports": 0,
        "prioritizationFeePayer": None,
        "rentFeeLamports": 0,
        "rentFeePayer": None,
        "totalTime": 1,
    }
