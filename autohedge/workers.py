"""The five agents, one at a time, for Python programs. They only analyse."""

import os
from pathlib import Path
from threading import Lock

from autohedge import prompts
from autohedge.agents.endpoints import NO_MODEL
from autohedge.agents.prompts import role_prompt
from autohedge.config.agents import Role
from autohedge.config.home import Home
from autohedge.config.loading import default_settings, load_secrets
from autohedge.daemon.consultant import Consultant
from autohedge.domain.errors import BadInputError
from autohedge.trading.conversation import conversation_of, conversation_text
from autohedge.trading.inquiry import Analysis

__all__ = ["director_agent", "execution_agent", "quant_agent", "risk_agent", "sentiment_agent"]

TEXT_CHARS_MAX = 50_000

_consultants: dict[Home, Consultant] = {}  # kept, so that a second call finds a warm worker
_consultants_lock = Lock()


class Agent:
    def __init__(self, role: Role, system_prompt: str) -> None:
        self.role = role
        self.system_prompt = self._own_prompt = system_prompt

    @property
    def assigned_prompt(self) -> str | None:
        """Until one is assigned, a prompt in the config holds."""
        return None if self.system_prompt == self._own_prompt else self.system_prompt

    def run(self, task: str) -> str:
        """One answer from this role's model, which sees the text and no market data."""
        if not task.strip() or len(task) > TEXT_CHARS_MAX:
            raise BadInputError(f"the text must have 1 to {TEXT_CHARS_MAX:,} characters")
        consultant = _consultant(None)
        role = consultant.settings.agents.with_prompts(_assigned()).every_role()[self.role]
        return consultant.say(self.role, role_prompt(self.role, role), task)


class Director(Agent):
    def run(self, task: str) -> str:
        """The whole pipeline, to the risk verdict."""
        return conversation_text(conversation_of(analyse(task)))


director_agent = Director("director", prompts.DIRECTOR_PROMPT)
sentiment_agent = Agent("sentiment", prompts.SENTIMENT_PROMPT)
quant_agent = Agent("quant", prompts.QUANT_PROMPT)
risk_agent = Agent("risk", prompts.RISK_PROMPT)
execution_agent = Agent("execution", prompts.EXECUTION_PROMPT)
_AGENTS = (director_agent, sentiment_agent, quant_agent, risk_agent, execution_agent)


def analyse(task: str, folder: str | os.PathLike[str] | None = None) -> Analysis:
    consultant = _consultant(folder)
    # The rules desk is the daemon's default. A program gets it only by asking for it.
    if "model" not in consultant.settings.agents.model_fields_set:
        raise BadInputError(NO_MODEL)
    return consultant.analyse(task, prompts=_assigned())


def _assigned() -> dict[str, str]:
    return {agent.role: prompt for agent in _AGENTS if (prompt := agent.assigned_prompt)}


def _consultant(folder: str | os.PathLike[str] | None) -> Consultant:
    home = Home.locate(None if folder is None else Path(folder))
    settings, secrets = default_settings(home), load_secrets(home)
    with _consultants_lock:
        kept = _consultants.get(home)
        if kept is None or (kept.settings, kept.secrets) != (settings, secrets):
            kept = _consultants[home] = Consultant(home, settings, secrets)
        return kept
