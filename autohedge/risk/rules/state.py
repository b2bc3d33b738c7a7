"""Vetoes that follow from the state of the account."""

from autohedge.domain.money import cents_text, sol_text
from autohedge.domain.states import TradingState
from autohedge.domain.verdicts import Code, Reason
from autohedge.risk.breakers import daily_loss, drawdown
from autohedge.risk.case import DUST_USD
from autohedge.risk.subject import Subject


def halted(s: Subject) -> Reason | None:
    state = s.account.state
    if state in (TradingState.KILLED, TradingState.FLATTENING):
        return Reason(Code.KILLED, "active", state.value)
    if s.account.breakers:
        return Reason(Code.BREAKER_TRIPPED, "none", ", ".join(s.account.breakers))
    if state is TradingState.PAUSED:
        return Reason(Code.PAUSED, "active", state.value)
    return None


def past_daily_loss(s: Subject) -> Reason | None:
    """Holds even in the seconds before the guard trips the breaker, as does the next."""
    account = s.account
    return daily_loss(s.equity_usd, account.opening_equity_usd, account.day_baseline_usd, s.limits)


def past_drawdown(s: Subject) -> Reason | None:
    return drawdown(s.equity_usd, s.account.peak_equity_usd, s.limits)


def larger_than_equity(s: Subject) -> Reason | None:
    if s.request.usd > s.equity_usd:
        return Reason(
            Code.ORDER_EXCEEDS_EQUITY, cents_text(s.equity_usd), cents_text(s.request.usd)
        )
    return None


def no_free_slot(s: Subject) -> Reason | None:
    held = [symbol for symbol, usd in s.exposure_usd.items() if usd >= DUST_USD]
    if s.request.symbol not in held and len(held) >= s.limits.max_open_positions:
        return Reason(Code.MAX_OPEN_POSITIONS, str(s.limits.max_open_positions), str(len(held) + 1))
    return None


def short_of_gas(s: Subject) -> Reason | None:
    """Stops buying while exits are still affordable."""
    if s.account.gas_lamports is None:
        return None
    needed = s.limits.entry_gas_lamports
    if s.account.gas_lamports < needed:
        return Reason(Code.SOL_RESERVE, sol_text(needed), sol_text(s.account.gas_lamports))
    return None


def unsettled(s: Subject) -> Reason | None:
    return Reason(Code.ORDER_UNSETTLED, "settled", "unknown") if s.facts.unsettled else None


def exit_pending(s: Subject) -> Reason | None:
    return Reason(Code.EXIT_PENDING, "held", "being sold") if s.facts.exit_pending else None


def books_differ(s: Subject) -> Reason | None:
    return Reason(Code.BOOKS_DIFFER, "reconciled", "different") if s.facts.books_differ else None
