"""Pools over the tape's prices, and the controls that make them misbehave."""

from dataclasses import dataclass
from fractions import Fraction

from autohedge.sandbox.listings import STABLECOINS, Listing
from autohedge.sandbox.tape import STEADY_USD, Tape

BPS = 10_000
_DEPTH_USD = 5_000_000.0
_DEEPER_USD = {"SOL": 100_000_000.0, "USDC": 500_000_000.0}


@dataclass(frozen=True, slots=True)
class Quote:
    sold: Listing
    bought: Listing
    in_raw: int
    out_raw: int  # what reaches the wallet, after impact and every fee
    in_usd: float
    out_usd: float
    fee_bps: int
    surcharge_bps: int


class Market:
    """Each token has a constant-product pool that snaps back to the tape after every swap."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.listings = {symbol: Listing.of(symbol) for symbol in (*tape.symbols, *STEADY_USD)}
        self.by_mint = {listing.token.mint: listing for listing in self.listings.values()}
        self._depths_usd = {name: _DEEPER_USD.get(name, _DEPTH_USD) for name in self.listings}
        self._has_route = dict.fromkeys(self.listings, True)

    def set_depth(self, symbol: str, usd: float) -> None:
        """Both sides of the pool together. A swap of x dollars loses x / (x + usd / 2)."""
        self._depths_usd[self.listings[symbol].symbol] = float(usd)

    def remove_route(self, symbol: str, removed: bool = True) -> None:
        """Orders in this token get HTTP 400, and swaps already ordered revert."""
        self._has_route[self.listings[symbol].symbol] = not removed

    def depth_usd(self, symbol: str) -> float:
        return self._depths_usd[symbol]

    def quote(
        self, sold: Listing, bought: Listing, in_raw: int, surcharge_bps: int = 0
    ) -> Quote | None:
        """None where there is no route."""
        in_price, out_price = self._usd_per_raw(sold), self._usd_per_raw(bought)
        if not in_price or not out_price or sold == bought:
            return None
        fee_bps = _fee_bps(sold.symbol, bought.symbol)
        usd = in_raw * in_price
        for bps in (fee_bps + surcharge_bps, sold.transfer_fee_bps, bought.transfer_fee_bps):
            usd *= Fraction(BPS - bps, BPS)
        side_usd = Fraction(min(self.depth_usd(sold.symbol), self.depth_usd(bought.symbol))) / 2
        out_raw = int(usd * side_usd / (side_usd + usd) / out_price)
        if not out_raw:
            return None
        values_usd = float(in_raw * in_price), float(out_raw * out_price)
        return Quote(sold, bought, in_raw, out_raw, *values_usd, fee_bps, surcharge_bps)

    def _usd_per_raw(self, listing: Listing) -> Fraction | None:
        price = self.tape.price(listing.symbol)
        if price is None or not self._has_route[listing.symbol]:
            return None
        return Fraction(price * listing.multiplier) / int(10**listing.token.decimals)


def _fee_bps(sold: str, bought: str) -> int:
    if {sold, bought} <= STABLECOINS or (bought == "JUP" and sold in {"SOL", *STABLECOINS}):
        return 0
    return 2 if {sold, bought} <= {"SOL", *STABLECOINS} else 10
