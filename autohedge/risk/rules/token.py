"""Vetoes on the token itself."""

from autohedge.domain.money import cents_text
from autohedge.domain.units import duration_text
from autohedge.domain.verdicts import Code, Reason
from autohedge.risk.rules.bounds import UNKNOWN, below
from autohedge.risk.subject import Subject


def unverified(s: Subject) -> Reason | None:
    if s.limits.require_verified and not s.facts.verified:
        observed = UNKNOWN if s.facts.verified is None else "unverified"
        return Reason(Code.TOKEN_UNVERIFIED, "verified", observed)
    return None


def too_new(s: Subject) -> Reason | None:
    if not s.limits.min_token_age:
        return None
    return below(Code.TOKEN_TOO_NEW, s.limits.min_token_age, s.facts.token_age, duration_text)


def illiquid(s: Subject) -> Reason | None:
    return below(Code.MIN_LIQUIDITY, s.limits.min_liquidity, s.facts.liquidity_usd, cents_text)


def issuer_powers(s: Subject) -> Reason | None:
    powers = (UNKNOWN,) if s.facts.powers is None else s.facts.powers
    if unaccepted := [power for power in powers if power not in s.limits.accept_powers]:
        accepted = ", ".join(s.limits.accept_powers) or "none"
        return Reason(Code.TOKEN_POWERS, accepted, ", ".join(unaccepted))
    return None


def unsellable(s: Subject) -> Reason | None:
    if s.facts.sellable:
        return None
    observed = UNKNOWN if s.facts.sellable is None else "none near the price"
    return Reason(Code.TOKEN_UNSELLABLE, "a sell quote", observed)
