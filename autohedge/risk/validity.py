"""Nonsense is refused before any rule does arithmetic on it. It is never trimmed into sense."""

from decimal import Decimal

from autohedge.domain.money import ONE, ZERO
from autohedge.domain.proposals import OrderType
from autohedge.domain.verdicts import Code, Reason
from autohedge.risk.case import Account, Request, TokenFacts

_LARGEST = Decimal(10**15)


def _is_positive(figure: Decimal | None) -> bool:
    return figure is not None and figure.is_finite() and ZERO < figure <= _LARGEST


def invalid_request(request: Request) -> Reason | None:
    if not _is_positive(request.usd):
        return Reason(Code.INVALID_ORDER, "usd above 0, up to 10^15", str(request.usd))
    if not 0 <= request.confidence_pct <= 100:
        return Reason(Code.INVALID_ORDER, "confidence from 0 to 100", str(request.confidence_pct))
    if not 0 <= request.risk_score <= 100:
        return Reason(Code.INVALID_ORDER, "risk score from 0 to 100", str(request.risk_score))
    if request.order_type is not OrderType.MARKET and not _is_positive(request.trigger_price_usd):
        return Reason(Code.INVALID_ORDER, "trigger price above 0", str(request.trigger_price_usd))
    return None


def invalid_account(account: Account) -> Reason | None:
    figures = [
        account.cash_usd,
        account.opening_equity_usd,
        account.peak_equity_usd,
        account.turnover_today_usd,
        Decimal(account.trades_today),
        # Withdrawing a day's gains can take the baseline below zero, and a fee the gas.
        account.day_baseline_usd.copy_abs(),
        Decimal(abs(account.gas_lamports or 0)),
    ]
    for _, value_usd, stop_distance in account.positions + account.buys_in_flight:
        figures += (value_usd, stop_distance)
    for figure in figures:
        if not (figure.is_finite() and ZERO <= figure <= _LARGEST):
            return Reason(Code.INVALID_ACCOUNT, "from 0 to 10^15", str(figure))
    return None


def invalid_facts(facts: TokenFacts) -> Reason | None:
    """Under the code of the rule that would have read the figure."""
    for code, figure in (
        (Code.PRICE_IMPLAUSIBLE, facts.candle_gap),
        (Code.PRICE_MOVED, facts.price_move),
        (Code.MIN_LIQUIDITY, facts.liquidity_usd),
    ):
        if figure is not None and not (figure.is_finite() and ZERO <= figure <= _LARGEST):
            return Reason(code, "from 0 to 10^15", str(figure))
    for figure in facts.correlations.values():
        if not (figure.is_finite() and abs(figure) <= ONE):
            return Reason(Code.MAX_CORRELATED_EXPOSURE, "a correlation from -1 to 1", str(figure))
    return None
