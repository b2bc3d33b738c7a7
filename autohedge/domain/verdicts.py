"""The risk engine's answers. Codes are stable: programs may match on them."""

from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple


class Code(StrEnum):
    INVALID_ORDER = "INVALID_ORDER"
    INVALID_ACCOUNT = "INVALID_ACCOUNT"
    ORDER_EXCEEDS_EQUITY = "ORDER_EXCEEDS_EQUITY"
    NOTHING_TO_SELL = "NOTHING_TO_SELL"
    # State
    KILLED = "KILLED"
    PAUSED = "PAUSED"
    BREAKER_TRIPPED = "BREAKER_TRIPPED"
    ORDER_UNSETTLED = "ORDER_UNSETTLED"
    EXIT_PENDING = "EXIT_PENDING"
    BOOKS_DIFFER = "BOOKS_DIFFER"
    # Size
    MIN_ORDER = "MIN_ORDER"
    MAX_ORDER = "MAX_ORDER"
    MAX_POSITION = "MAX_POSITION"
    MAX_GROUP_EXPOSURE = "MAX_GROUP_EXPOSURE"
    MAX_CORRELATED_EXPOSURE = "MAX_CORRELATED_EXPOSURE"
    MAX_EXPOSURE = "MAX_EXPOSURE"
    MAX_OPEN_POSITIONS = "MAX_OPEN_POSITIONS"
    MAX_POOL_SHARE = "MAX_POOL_SHARE"
    CASH_RESERVE = "CASH_RESERVE"
    SOL_RESERVE = "SOL_RESERVE"
    # Loss
    STOP_REQUIRED = "STOP_REQUIRED"
    MIN_STOP_DISTANCE = "MIN_STOP_DISTANCE"
    MAX_STOP_DISTANCE = "MAX_STOP_DISTANCE"
    MAX_TRADE_RISK = "MAX_TRADE_RISK"
    LOSS_BUDGET = "LOSS_BUDGET"
    MAX_DAILY_LOSS = "MAX_DAILY_LOSS"
    MAX_DRAWDOWN = "MAX_DRAWDOWN"
    # Churn
    MAX_DAILY_TRADES = "MAX_DAILY_TRADES"
    MAX_DAILY_TURNOVER = "MAX_DAILY_TURNOVER"
    MIN_HOLD = "MIN_HOLD"
    STOP_COOLDOWN = "STOP_COOLDOWN"
    DUPLICATE = "DUPLICATE"
    # Data
    PRICE_UNKNOWN = "PRICE_UNKNOWN"
    PRICE_STALE = "PRICE_STALE"
    PRICE_FROZEN = "PRICE_FROZEN"
    PRICE_IMPLAUSIBLE = "PRICE_IMPLAUSIBLE"
    PROPOSAL_STALE = "PROPOSAL_STALE"
    PRICE_MOVED = "PRICE_MOVED"
    # Token
    TOKEN_NOT_ALLOWED = "TOKEN_NOT_ALLOWED"
    TOKEN_UNVERIFIED = "TOKEN_UNVERIFIED"
    TOKEN_TOO_NEW = "TOKEN_TOO_NEW"
    TOKEN_POWERS = "TOKEN_POWERS"
    TOKEN_UNSELLABLE = "TOKEN_UNSELLABLE"
    MIN_LIQUIDITY = "MIN_LIQUIDITY"
    # The desk's own doubts
    LOW_CONFIDENCE = "LOW_CONFIDENCE"
    RISK_SCORE = "RISK_SCORE"
    # Breakers
    MAX_LOSING_STREAK = "MAX_LOSING_STREAK"
    MAX_FAILURE_STREAK = "MAX_FAILURE_STREAK"
    USDC_DEPEG = "USDC_DEPEG"
    # The quote
    QUOTE_MISMATCH = "QUOTE_MISMATCH"
    QUOTE_SLIPPAGE = "QUOTE_SLIPPAGE"
    QUOTE_IMPACT = "QUOTE_IMPACT"
    QUOTE_OFF_MARKET = "QUOTE_OFF_MARKET"
    SWAP_FEE = "SWAP_FEE"
    NETWORK_FEE = "NETWORK_FEE"
    # The transaction
    UNSAFE_TRANSACTION = "UNSAFE_TRANSACTION"


class Reason(NamedTuple):
    code: Code
    limit: str
    observed: str

    def __str__(self) -> str:
        return f"{self.code}: limit={self.limit}, observed={self.observed}"


class Outcome(StrEnum):
    APPROVED = "approved"
    REDUCED = "reduced"
    REFUSED = "refused"


@dataclass(frozen=True, slots=True)
class Verdict:
    outcome: Outcome
    approved_usd: Decimal
    reasons: tuple[Reason, ...] = ()
