"""Builds the desk that the settings ask for."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from autohedge.agents.rules import RulesDesk
from autohedge.config.agents import RULES_MODEL, AgentSettings
from autohedge.config.secrets import Secrets
from autohedge.domain.desk import Desk
from autohedge.domain.errors import BadInputError
from autohedge.domain.market import NewsSource

if TYPE_CHECKING:
    from autohedge.agents.review import Tool
    from autohedge.agents.worker import Worker


def build_desk(
    settings: AgentSettings,
    secrets: Secrets,
    news: NewsSource | None,
    worker: "Worker | None" = None,
    scrub: Callable[[str], str] = str,
) -> Desk:
    """Starts nothing until the first run. Raises BadInputError for a missing key or tool."""
    if settings.model == RULES_MODEL:
        return RulesDesk()
    # Imported here, so that the rules desk does not pay for building the answer schemas.
    from autohedge.agents.desk import LlmDesk
    from autohedge.agents.models import Models
    from autohedge.agents.review import Sources

    models = Models(settings, secrets, worker)
    return LlmDesk(settings, models, Sources(news, load_tools(settings), scrub))


def load_tools(settings: AgentSettings) -> "dict[str, Tool]":
    tools = {}
    for name, tool in settings.tools.items():
        key = f"agents.tools.{name}.function"
        try:
            tools[name] = resolve_name(tool.function)
        except Exception as error:  # importing runs the user's module
            raise BadInputError(f"{key}: cannot load {tool.function}: {error}") from None
        if not callable(tools[name]):
            raise BadInputError(f"{key}: {tool.function} is not a function")
    return tools
