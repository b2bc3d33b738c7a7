"""What people call the tokens."""

from collections.abc import Collection

COMMON_NAMES = {
    "SOL": ("Solana",),
    "USDT": ("Tether",),
    "JUP": ("Jupiter",),
    "BONK": ("Bonk",),
    "WIF": ("dogwifhat",),
    "JTO": ("Jito",),
    "PYTH": ("Pyth",),
    "RAY": ("Raydium",),
    "BTC": ("Bitcoin",),
    "cbBTC": ("Bitcoin", "BTC"),
    "ETH": ("Ethereum", "Ether"),
    "NVDAx": ("Nvidia", "NVDA"),
    "AAPLx": ("Apple", "AAPL"),
    "TSLAx": ("Tesla", "TSLA"),
    "SPYx": ("S&P 500",),
}


def symbol_for(name: str, symbols: Collection[str]) -> str | None:
    """Never by a token's own name: its creator chooses that, and could choose "NVDA"."""
    common = {each.casefold(): s for s in symbols for each in COMMON_NAMES.get(s, ())}
    # The small x marks a tokenised stock. GMX is not General Motors.
    stocks = {s[:-1].casefold(): s for s in symbols if s.endswith("x")}
    exact = {s.casefold(): s for s in symbols}
    return (common | stocks | exact).get(name.strip().removeprefix("$").casefold())
