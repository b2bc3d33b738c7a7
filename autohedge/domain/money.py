"""Dollar arithmetic and its display."""

from decimal import ROUND_DOWN, Decimal

ZERO = Decimal(0)
ONE = Decimal(1)
CENT = Decimal("0.01")
BPS = Decimal(10_000)  # basis points in one whole
LAMPORTS_PER_SOL = 10**9


def floor_cents(usd: Decimal) -> Decimal:
    """Round toward zero, so that rounding never takes an order past a cap."""
    return usd.quantize(CENT, ROUND_DOWN)


def cents_text(usd: Decimal) -> str:
    """`1234.50`: a limit or a verdict, in JSON."""
    return f"{usd:z.2f}"


def exact_text(usd: Decimal) -> str:
    """Like `cents_text`, with as many of USDC's six decimals as it takes to add up exactly."""
    text = f"{usd:z.6f}"
    return text[:-4] + text[-4:].rstrip("0") if usd.is_finite() else str(usd)


def dollars_text(usd: Decimal) -> str:
    """`-$1,234.50`: the form of dollars for people."""
    if not usd.is_finite():
        return str(usd)
    return f"{'-' if usd <= -CENT / 2 else ''}${abs(usd):,.2f}"


def price_text(usd: Decimal) -> str:
    """Eight significant digits and no exponent, whether a token costs $100,000 or $0.000002."""
    return f"{Decimal(f'{usd:.8g}').normalize():f}"


def percent_text(share: Decimal) -> str:
    """`2.5%` for 0.025."""
    return f"{Decimal(f'{share * 100:z.4f}').normalize():f}%"


def sol_text(lamports: int) -> str:
    return f"{(Decimal(lamports) / LAMPORTS_PER_SOL).normalize():f} SOL"
