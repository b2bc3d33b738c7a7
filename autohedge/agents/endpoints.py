"""Which model each role calls, where, and with which key."""

import re
from dataclasses import dataclass

from pydantic import SecretStr

from autohedge.config.agents import RULES_MODEL, AgentSettings
from autohedge.config.secrets import Secrets
from autohedge.domain.errors import BadInputError

HOW_TO_SET_A_MODEL = (
    'To use one, put model = "openai/gpt-4.1" under [agents] in autohedge.toml, or set '
    "AUTOHEDGE_AGENTS__MODEL. Give it OPENAI_API_KEY, ANTHROPIC_API_KEY or a local base_url."
)
NO_MODEL = f"agents.model: no LLM is set. {HOW_TO_SET_A_MODEL}"

_NO_KEY = SecretStr("no-key-needed")  # the clients insist on one, even for a local server
_KEYLESS_PROVIDERS = ("ollama", "ollama_chat")


@dataclass(frozen=True, slots=True)
class Endpoint:
    model: str  # as provider/name
    base_url: str | None
    api_key: SecretStr


def full_name(model: str) -> str:
    """litellm needs the provider in front of any model newer than its own list."""
    if "/" in model:
        return model
    return f"anthropic/{model}" if model.startswith("claude") else f"openai/{model}"


def endpoints_by_role(settings: AgentSettings, secrets: Secrets) -> dict[str, list[Endpoint]]:
    """Each role's model, then its fallback if it has one."""
    if settings.model == RULES_MODEL:
        raise BadInputError(NO_MODEL)

    def endpoint(key: str, model: str, base_url: str | None) -> Endpoint:
        # Only within one provider, so that no key follows a URL that was meant for another.
        if base_url is None and _provider(model) == _provider(settings.model):
            base_url = settings.base_url
        return _endpoint(f"{key}.model", model, base_url, secrets)

    by_role = {}
    for name, role in settings.every_role().items():
        table = f"agents.{'advisors' if name in settings.advisors else 'roles'}.{name}"
        key = table if role.model else "agents"
        by_role[name] = [endpoint(key, role.model or settings.model, role.base_url)]
        if fallback := role.fallback or settings.fallback:
            key = f"{table if role.fallback else 'agents'}.fallback"
            by_role[name].append(endpoint(key, fallback.model, fallback.base_url))
    return by_role


def _provider(model: str) -> str:
    return full_name(model).partition("/")[0]


def _endpoint(key: str, model: str, base_url: str | None, secrets: Secrets) -> Endpoint:
    if model == RULES_MODEL:
        raise BadInputError(f'{key}: "rules" is a whole desk and cannot play one role')
    provider = _provider(model)
    keys = {"openai": secrets.openai_api_key, "anthropic": secrets.anthropic_api_key}
    if base_url is None and provider not in _KEYLESS_PROVIDERS:
        if provider not in keys or not re.match(r".*/|claude|gpt-|chatgpt|o\d", model):
            raise BadInputError(
                f'{key}: where is "{model}" served? Write "openai/NAME" or "anthropic/NAME"; '
                'for any other OpenAI-compatible service write "openai/NAME" and its base_url'
            )
        if keys[provider] is None:
            raise BadInputError(
                f"{key}: {model} needs {provider.upper()}_API_KEY, in the environment or the "
                "home's .env, or the base_url of a local server"
            )
    if provider == "anthropic" and base_url:
        base_url = base_url.removesuffix("/v1")  # litellm adds /v1/messages
    return Endpoint(full_name(model), base_url, keys.get(provider) or _NO_KEY)
