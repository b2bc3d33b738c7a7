"""Raises the alerts that follow from the state of the books after a guard round."""

from datetime import datetime

from autohedge.domain.alerts import Alert, AlertKind
from autohedge.domain.money import dollars_text
from autohedge.domain.proposals import Side
from autohedge.domain.states import TradingState
from autohedge.ledger.books import Books
from autohedge.risk.case import DUST_USD
from autohedge.trading.cases import unpriced
from autohedge.trading.context import Context

_QUIET_FAILURES = 1  # one failed try in a fast market is normal
_QUIET_BLIND_ROUNDS = 5  # as is a brief gap in the feed


class Lookout:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._was_killed = False
        self._blind_rounds = 0

    def report(self, books: Books, switch: TradingState, now: datetime) -> None:
        alert, killed = self._context.alert, switch is TradingState.KILLED
        if killed and not self._was_killed:
            alert(Alert(AlertKind.KILLED, "The kill switch is on."))
        self._was_killed = killed
        if killed and (unguarded := unprotected_alert(books, "the kill switch is on")):
            alert(unguarded)

        blind = unpriced(books, now - self._context.settings.limits.max_price_age)
        self._blind_rounds = self._blind_rounds + 1 if blind else 0
        if self._blind_rounds > _QUIET_BLIND_ROUNDS:
            alert(Alert(AlertKind.NO_PRICE, f"There is no usable price for {', '.join(blind)}."))

        for position in books.positions.values():
            plan, symbol = position.exit_plan, position.token.symbol
            if plan and plan.failures > _QUIET_FAILURES and position.is_being_sold and not killed:
                message = (
                    f"{dollars_text(position.value_usd)} of {symbol} is unsold after "
                    f"{plan.failures} tries ({plan.cause})."
                )
                alert(Alert(AlertKind.EXIT_STUCK, message, symbol))


def unprotected_alert(books: Books, why: str) -> Alert | None:
    held = [p.token.symbol for p in books.positions.values() if p.value_usd >= DUST_USD]
    held += [
        f"{order.token.symbol} (if {order.id} lands)"
        for order, _ in books.signed
        if order.side is Side.BUY
    ]
    if not held:
        return None
    return Alert(AlertKind.UNPROTECTED, f"No stop protects {', '.join(held)}: {why}.", why)
