"""An analysis as messages, for programs that expect a conversation."""

from collections.abc import Iterable
from typing import TypedDict

from autohedge.agents.summaries import details_of
from autohedge.trading.inquiry import Analysis


class Message(TypedDict):
    role: str
    content: str


def conversation_of(analysis: Analysis) -> list[Message]:
    messages = [Message(role="user", content=f"Task: {analysis.run.task}")]
    for event in analysis.events:
        line = f"{event.symbol}: {event.summary}" if event.symbol else event.summary
        content = "\n".join(filter(None, [line, details_of(event)]))
        messages.append(Message(role=event.role.replace(" ", "_"), content=content))
    return messages


def conversation_by_role(messages: Iterable[Message]) -> dict[str, str]:
    said: dict[str, list[str]] = {}
    for message in messages:
        said.setdefault(message["role"], []).append(message["content"])
    return {role: "\n\n".join(contents) for role, contents in said.items()}


def conversation_text(messages: Iterable[Message]) -> str:
    return "\n\n".join(f"{message['role']}: {message['content']}" for message in messages)
