"""The roles' prompts, to read or to build on."""

from autohedge.agents.prompts import (
    DIRECTOR_PROMPT,
    EXECUTION_PROMPT,
    QUANT_PROMPT,
    RISK_ASSESSMENT_PROMPT,
    RISK_PROMPT,
    SENTIMENT_PROMPT,
)

__all__ = [
    "DIRECTOR_PROMPT",
    "EXECUTION_PROMPT",
    "QUANT_PROMPT",
    "RISK_ASSESSMENT_PROMPT",
    "RISK_PROMPT",
    "SENTIMENT_PROMPT",
]
