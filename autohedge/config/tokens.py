"""The [tokens] tables, and the list of allowed mints that follows from them."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from autohedge.domain.tokens import USDC, WELL_KNOWN, canonical_symbol
from autohedge.risk.limits import ACCOUNT_WIDE, AllowedToken, Limits

_MINT_PATTERN = r"^[1-9A-HJ-NP-Za-km-z]{32,44}$"


class TokenSettings(Limits):
    """A token's identity, and any limits that it overrides."""

    mint: str | None = Field(None, pattern=_MINT_PATTERN)
    group: str | None = None

    @model_validator(mode="after")
    def _overrides_only_its_own_limits(self) -> Self:
        if misplaced := sorted(self.model_fields_set & ACCOUNT_WIDE):
            raise ValueError(f"{misplaced[0]} applies to the whole account; move it to [limits]")
        return self


def by_canonical_symbol(tables: Any) -> Any:
    if not isinstance(tables, dict):
        return tables
    merged: dict[str, Any] = {}
    for typed, table in tables.items():
        symbol = canonical_symbol(typed)
        if not symbol.replace("_", "").isalnum():
            raise ValueError(f"{typed!r} is no symbol: use letters and digits")
        if symbol in merged:
            raise ValueError(f"{symbol} has two tables, in different letter case; keep one")
        merged[symbol] = table
    return merged


TokenTables = Annotated[dict[str, TokenSettings], BeforeValidator(by_canonical_symbol)]


def allow_tokens(
    listed: Iterable[str], tables: Mapping[str, TokenSettings], limits: Limits
) -> dict[str, AllowedToken]:
    allowed: dict[str, AllowedToken] = {}
    symbols_by_mint: dict[str, str] = {}
    for symbol in dict.fromkeys([*listed, *tables]):
        table = tables.get(symbol, TokenSettings())
        mint = _mint_of(symbol, table)
        if mint == USDC.mint:
            raise ValueError(f"tokens.{symbol}: USDC is the cash that tokens trade against")
        if symbols_by_mint.setdefault(mint, symbol) != symbol:
            raise ValueError(f"tokens.{symbol}.mint: {symbols_by_mint[mint]} has the same mint")
        overrides = {key: getattr(table, key) for key in table.model_fields_set - {"mint", "group"}}
        group = table.group.strip().casefold() if table.group else None
        allowed[symbol] = AllowedToken(symbol, mint, group, limits.model_copy(update=overrides))
    return allowed


def _mint_of(symbol: str, table: TokenSettings) -> str:
    known = WELL_KNOWN.get(symbol)
    if known and table.mint not in (None, known.mint):
        raise ValueError(
            f"tokens.{symbol}.mint: the real {symbol} is {known.mint}; "
            "if you mean another token, give it another symbol"
        )
    if mint := table.mint or (known and known.mint):
        return mint
    likely = get_close_matches(symbol, WELL_KNOWN, n=1)
    hint = f" (did you mean {likely[0]}?)" if likely else ""
    raise ValueError(
        f'tokens.{symbol}.mint: {symbol} is not well known{hint}; add mint = "..." '
        f"under [tokens.{symbol}]"
    )
