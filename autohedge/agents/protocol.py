"""The messages between the desk and its worker, sent as one JSON object a line."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

READY_ID = 0  # of the reply that the worker sends once it has started
TEXT_CHARS_MAX = 65_536


class Reach(StrEnum):
    """How far a call got, which decides what it may have cost."""

    UNSENT = "unsent"  # no connection was made
    REFUSED = "refused"  # the provider answered 4xx, so it generated nothing
    SENT = "sent"


@dataclass(frozen=True, slots=True)
class Request:
    """With no prompt, it asks only for the model's list price."""

    model: str
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    role: str = ""
    system_prompt: str = ""
    prompt: str | None = None
    response_format: dict[str, Any] | None = None
    max_tokens: int = 0
    temperature: float | None = None


@dataclass(frozen=True, slots=True)
class Reply:
    text: str = ""
    finish_reason: str | None = None
    input_tokens: int = 0  # zero when the server does not say
    output_tokens: int = 0
    usd_per_token: list[float] | None = None  # input, output
    error: str | None = None
    reach: str = Reach.SENT
