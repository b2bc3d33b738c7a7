"""Builds the desk that the settings ask for."""

from autohedge.agents.rules import RulesDesk
from autohedge.config.agents import RULES_MODEL, AgentSettings
from autohedge.config.secrets import Secrets
from autohedge.domain.desk import Desk
from autohedge.domain.errors import BadInputError
from autohedge.domain.market import NewsSource


def build_desk(settings: AgentSettings, secrets: Secrets, news: NewsSource | None) -> Desk:
    if settings.model == RULES_MODEL:
        return RulesDesk()
    raise BadInputError('agents.model: only "rules" is available')
