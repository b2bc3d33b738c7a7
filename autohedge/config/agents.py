"""The [agents] table: which desk answers, and what it may spend."""

from decimal import Decimal

from pydantic import Field

from autohedge.domain.units import Dollars, Section

RULES_MODEL = "rules"


class AgentSettings(Section):
    model: str = RULES_MODEL
    base_url: str | None = None
    max_calls_per_run: int = Field(80, ge=1)
    max_tokens_per_run: int = Field(200_000, ge=1)
    max_tokens_per_day: int = Field(2_000_000, ge=1)
    max_spend_per_day: Dollars = Decimal(2)
    alert_after_errors: int = Field(3, ge=1)
