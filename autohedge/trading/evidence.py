"""Asks the market about a token before a buy. What cannot be had stays unknown."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from autohedge.domain.errors import NoRouteError, ServiceError
from autohedge.domain.market import Lane, Market, Price, TokenProfile
from autohedge.domain.money import BPS
from autohedge.domain.proposals import Side
from autohedge.domain.tokens import USDC, Amount, Token
from autohedge.ledger.books import Books
from autohedge.risk.limits import AllowedToken
from autohedge.trading.cases import Evidence
from autohedge.trading.context import Context

_SELL_QUOTE_LIFE = timedelta(hours=6)
_NEVER = datetime.min.replace(tzinfo=UTC)


class Researcher:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._sellable_at: dict[str, datetime] = {}

    def gather(self, token: AllowedToken) -> Evidence:
        market, mint = self._context.market, token.mint
        evidence = Evidence()
        if self._context.clock.now() - self._sellable_at.get(mint, _NEVER) < _SELL_QUOTE_LIFE:
            evidence.sellable = True
        with suppress(ServiceError):
            evidence.profile = self._profile(mint)
        with suppress(ServiceError):
            evidence.last_close_usd = Decimal(repr(market.indicators(mint).close))
        evidence.correlations = correlations(market, mint, self._context.store.read())
        evidence.price = self.price(mint)  # last, because the calls above may have waited
        return evidence

    def _profile(self, mint: str) -> TokenProfile | None:
        """A power counts if either Jupiter or the mint account shows it."""
        profile = self._context.market.profiles([mint]).get(mint)
        if profile is None or self._context.read_mint is None:
            return profile
        powers = {*profile.powers, *self._context.read_mint(mint).powers}
        return replace(profile, powers=tuple(sorted(powers)))

    def price(self, mint: str) -> Price | None:
        with suppress(ServiceError):
            return self._context.market.prices([mint], Lane.ENTRY).get(mint)
        return None

    def can_sell(self, allowed: AllowedToken, price: Price, usd: Decimal) -> bool | None:
        """Whether what `usd` buys could be sold again, losing no more than an exit may slip."""
        token = Token(allowed.symbol, allowed.mint, price.decimals)
        holding = Amount(token.mint, token.raw(usd / price.usd))
        slippage_bps = int(allowed.limits.exit_slippage * BPS)
        try:
            quote = self._context.executor.venue.quote(holding, USDC.mint, slippage_bps, Lane.ENTRY)
        except NoRouteError:
            return False
        except ServiceError:
            return None
        if USDC.whole(quote.receive.raw) < usd * (1 - allowed.limits.max_exit_slippage):
            return False
        self._sellable_at[token.mint] = self._context.clock.now()
        return True


def correlations(market: Market, mint: str, books: Books) -> dict[str, Decimal]:
    """With each token that is held or being bought, by symbol, where it can be measured."""
    others = [position.token for position in books.positions.values()]
    others += [order.token for order in books.in_flight if order.side is Side.BUY]
    return {
        other.symbol: correlation
        for other in others
        if other.mint != mint and (correlation := market.correlation(mint, other.mint)) is not None
    }
