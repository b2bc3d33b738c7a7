"""Decides an order: any veto refuses it, and otherwise the smallest cap sets its size."""

from decimal import Decimal

from autohedge.domain.money import CENT, ZERO, cents_text, floor_cents
from autohedge.domain.orders import Cause
from autohedge.domain.proposals import Side
from autohedge.domain.states import TradingState
from autohedge.domain.verdicts import Code, Outcome, Reason, Verdict
from autohedge.risk.case import Case
from autohedge.risk.limits import Policy
from autohedge.risk.rules import caps, churn, data, proposal, state, token
from autohedge.risk.rules.caps import Cap, room_usd
from autohedge.risk.subject import Subject, subject_of
from autohedge.risk.validity import invalid_account, invalid_facts, invalid_request

ENTRY_VETOES = (
    state.halted,
    state.past_daily_loss,
    state.past_drawdown,
    state.larger_than_equity,
    state.no_free_slot,
    state.short_of_gas,
    state.unsettled,
    state.exit_pending,
    state.books_differ,
    proposal.unsound_stop,
    proposal.low_confidence,
    proposal.high_risk_score,
    data.equity_unknown,
    data.stale_price,
    data.frozen_price,
    data.implausible_price,
    data.stale_proposal,
    data.price_moved,
    token.unverified,
    token.too_new,
    token.illiquid,
    token.issuer_powers,
    churn.too_many_trades,
    churn.cooling_down,
    churn.duplicate,
)
ENTRY_CAPS = (
    caps.order_size,
    caps.position_size,
    caps.group_exposure,
    caps.correlated_exposure,
    caps.total_exposure,
    caps.free_cash,
    caps.pool_share,
    caps.trade_risk,
    caps.loss_budget,
    caps.daily_turnover,
    caps.confidence,
)
# No limit on new risk is among these, and protective and operator exits skip even them.
DESK_SALE_VETOES = (churn.held_too_briefly, churn.duplicate, data.stale_proposal)


def decide(case: Case, policy: Policy) -> Verdict:
    if nonsense := invalid_request(case.request):
        return _refused(nonsense)
    if case.request.side is Side.SELL:
        return _decide_sale(case, policy)
    if nonsense := invalid_account(case.account) or invalid_facts(case.facts):
        return _refused(nonsense)
    if case.request.symbol not in policy.tokens:
        return _refused(Reason(Code.TOKEN_NOT_ALLOWED, "a configured token", case.request.symbol))
    subject = subject_of(case, policy)
    if vetoes := [reason for veto in ENTRY_VETOES if (reason := veto(subject))]:
        return _refused(*vetoes)
    return _size_entry(subject)


def entry_caps(subject: Subject) -> list[Cap]:
    return [cap for rule in ENTRY_CAPS if (cap := rule(subject))]


def _size_entry(subject: Subject) -> Verdict:
    asked_usd = subject.request.usd
    rooms = [(room_usd(cap), cap) for cap in entry_caps(subject)]
    least_usd = min([room for room, _ in rooms])
    reasons = []
    if least_usd < asked_usd:
        reasons = [_passed(cap, asked_usd) for room, cap in rooms if room == least_usd]
    size_usd = floor_cents(max(ZERO, min(asked_usd, least_usd)))
    if too_small := _too_small(size_usd, subject):
        return _refused(*reasons, too_small)
    # Last, because a sell quote is fetched only for an order that passes everything else.
    if unsellable := token.unsellable(subject):
        return _refused(unsellable)
    return Verdict(Outcome.REDUCED if reasons else Outcome.APPROVED, size_usd, tuple(reasons))


def _decide_sale(case: Case, policy: Policy) -> Verdict:
    asked_usd, held_usd = case.request.usd, case.facts.sellable_usd
    if case.account.state is TradingState.KILLED:
        return _refused(Reason(Code.KILLED, "not killed", "killed"))
    if not (held_usd.is_finite() and held_usd > ZERO):
        return _refused(Reason(Code.NOTHING_TO_SELL, "a holding", "none"))
    if case.request.cause is Cause.DESK and (vetoes := _desk_sale_vetoes(case, policy)):
        return _refused(*vetoes)
    if asked_usd > held_usd:
        reason = Reason(Code.NOTHING_TO_SELL, cents_text(held_usd), cents_text(asked_usd))
        return Verdict(Outcome.REDUCED, held_usd, (reason,))
    return Verdict(Outcome.APPROVED, asked_usd)


def _desk_sale_vetoes(case: Case, policy: Policy) -> list[Reason]:
    if nonsense := invalid_account(case.account):
        return [nonsense]
    subject = subject_of(case, policy)
    reasons = [veto(subject) for veto in DESK_SALE_VETOES]
    if case.request.usd < case.facts.sellable_usd:  # the whole of a small holding may always go
        reasons.append(_too_small(case.request.usd, subject))
    return [reason for reason in reasons if reason]


def _too_small(size_usd: Decimal, subject: Subject) -> Reason | None:
    least_usd = max(subject.limits.min_order, CENT)
    if size_usd < least_usd:
        return Reason(Code.MIN_ORDER, cents_text(least_usd), cents_text(size_usd))
    return None


def _passed(cap: Cap, asked_usd: Decimal) -> Reason:
    would_be_usd = cap.used_usd + cap.weight * asked_usd
    return Reason(cap.code, cents_text(cap.limit_usd), cents_text(would_be_usd))


def _refused(*reasons: Reason) -> Verdict:
    return Verdict(Outcome.REFUSED, ZERO, reasons)
