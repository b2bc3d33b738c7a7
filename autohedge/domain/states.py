"""Whether an account may trade."""

from enum import StrEnum


class TradingState(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"  # no entries; stops and exits work
    FLATTENING = "flattening"  # no entries; everything is being sold
    KILLED = "killed"  # nothing is signed
