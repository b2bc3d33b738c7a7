"""Jupiter's Price V3 and Tokens V2."""

import random
from datetime import UTC, datetime

from autohedge.sandbox.blocks import Blocks, slot_at
from autohedge.sandbox.faults import BadData, Fault
from autohedge.sandbox.listings import ISSUER, MULTIPLIER_SINCE, STALE_MULTIPLIER, Listing
from autohedge.sandbox.market import Market
from autohedge.sandbox.wire import Json, Reply, Request, json_reply

_PRICE_IDS_MAX = 50
_SEARCH_IDS_MAX = 100
_CREATED_AT = "2023-01-02T03:04:05Z"
_SUPPLY = 1e9


class PriceFeed:
    """The controls change what the feed says. Quotes, swaps and candles keep the true price."""

    def __init__(self, market: Market, blocks: Blocks, seed: int) -> None:
        self._market = market
        self._blocks = blocks
        self._dice = random.Random(seed)
        self._lies: dict[Listing, float | None] = {}
        self._omitted: dict[Listing, bool] = {}
        self._frozen: dict[Listing, Json | None] = {}
        self._facts: dict[Listing, Json] = {}

    def lie(self, symbol: str, usd: float | None) -> None:
        """Reports this price until called with None."""
        self._lies[self._market.listings[symbol]] = None if usd is None else float(usd)

    def omit(self, symbol: str, omitted: bool = True) -> None:
        """Leaves the token out of /price/v3 silently, as Jupiter does with one it distrusts."""
        self._omitted[self._market.listings[symbol]] = omitted

    def freeze(self, *symbols: str) -> None:
        """Repeats the present price and blockId of these tokens, or of all, from now on."""
        for symbol in symbols or self._market.listings:
            listing = self._market.listings[symbol]
            self._frozen[listing] = self._price_entry(listing)

    def set_facts(self, symbol: str, **fields: object) -> None:
        """Overrides fields of the token's search result, such as isVerified=None."""
        self._facts[self._market.listings[symbol]] = fields

    def prices(self, request: Request, fault: Fault | None) -> Reply:
        mints = request.query.get("ids", "").split(",")
        if mints == [""] or len(mints) > _PRICE_IDS_MAX:
            raise ValueError(f"ids must hold 1 to {_PRICE_IDS_MAX} mints")
        body = {
            mint: entry
            for mint in mints
            if (listing := self._market.by_mint.get(mint))
            and not self._omitted.get(listing)
            and (entry := self._frozen.get(listing) or self._price_entry(listing))
        }
        if fault and body:
            mint = self._dice.choice(sorted(body))  # callers may ask in any order
            del body[mint]
            factor = self._dice.choice([0.1, 10])
            tick = self._price_entry(self._market.by_mint[mint], factor)
            if fault is BadData.BAD_TICK and tick:
                body[mint] = tick
        return json_reply(body)

    def search(self, request: Request, _: Fault | None) -> Reply:
        terms = request.query.get("query", "").split(",")
        if terms == [""] or len(terms) > _SEARCH_IDS_MAX:
            raise ValueError(f"query must hold a name or 1 to {_SEARCH_IDS_MAX} mints")
        return json_reply(
            [
                self._token_entry(listing)
                for listing in self._market.listings.values()
                if listing.token.mint in terms or terms[0].casefold() in listing.symbol.casefold()
            ]
        )

    def _price_entry(self, listing: Listing, factor: float = 1) -> Json | None:
        usd = self._lies.get(listing) or self._market.tape.price(listing.symbol)
        if usd is None:
            return None
        return {
            "createdAt": _CREATED_AT,
            "liquidity": self._market.depth_usd(listing.symbol),
            "usdPrice": usd * factor,
            "blockId": slot_at(self._blocks.height()),
            "decimals": listing.token.decimals,
            "priceChange24h": 0.0,
        } | _scaling(listing, usd * factor)

    def _token_entry(self, listing: Listing) -> Json:
        usd = self._market.tape.price(listing.symbol)
        depth_usd = self._market.depth_usd(listing.symbol)
        entry: Json = {
            "id": listing.token.mint,
            "name": f"{listing.symbol} (sandbox)",
            "symbol": listing.symbol,
            "decimals": listing.token.decimals,
            "circSupply": _SUPPLY,
            "totalSupply": _SUPPLY,
            "tokenProgram": str(listing.program),
            "holderCount": 500_000,
            "mcap": usd and usd * _SUPPLY,
            "usdPrice": usd,
            "priceBlockId": slot_at(self._blocks.height()),
            "liquidity": depth_usd,
            "stats24h": {"buyVolume": depth_usd, "sellVolume": depth_usd},
            "firstPool": {"id": listing.pool, "createdAt": _CREATED_AT},
            "audit": {"topHoldersPercentage": 20.0},
            "organicScore": 95.0,
            "organicScoreLabel": "high",
            "isVerified": True,
            "tags": ["verified"],
            "updatedAt": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}000Z",
        }
        if listing.has_authorities:
            entry |= {"mintAuthority": str(ISSUER), "freezeAuthority": str(ISSUER)}
        else:
            entry["audit"] |= {"mintAuthorityDisabled": True, "freezeAuthorityDisabled": True}
        if listing.is_stock:
            entry["audit"]["permanentControlEnabled"] = True
        return entry | _scaling(listing, usd) | self._facts.get(listing, {})


def _scaling(listing: Listing, usd: float | None) -> Json:
    if not listing.is_stock or usd is None:
        return {}
    since = datetime.fromtimestamp(MULTIPLIER_SINCE, UTC)
    config = {
        "multiplier": STALE_MULTIPLIER,
        "newMultiplier": listing.multiplier,
        "newMultiplierEffectiveAt": f"{since:%Y-%m-%dT%H:%M:%SZ}",
        "circSupplyPrescaled": _SUPPLY / listing.multiplier,
        "totalSupplyPrescaled": _SUPPLY / listing.multiplier,
        "usdPricePrescaled": usd * listing.multiplier,
    }
    return {"scaledUiConfig": config}
