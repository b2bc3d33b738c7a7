"""AUTOHEDGE_SECTION__KEY variables, laid over the config file."""

import json
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from pydantic_settings import DotEnvSettingsSource, EnvSettingsSource

from autohedge.config.files import NESTING_MAX, check_env_file
from autohedge.config.home import Home
from autohedge.config.secrets import Secrets
from autohedge.config.settings import Settings
from autohedge.domain.errors import BadInputError
from autohedge.domain.tokens import canonical_symbol

PREFIX = "AUTOHEDGE_"
KeyPath = tuple[str | int, ...]


@dataclass
class Override:
    source: str  # the variable, and its file if it has one
    keys: list[str]
    text: str = field(repr=False)


def read_overrides(home: Home) -> list[Override]:
    """Weakest first: the environment beats the .env, and one key beats its whole table."""
    check_env_file(home.env_file)
    sources = (
        (f" in {home.env_file}", DotEnvSettingsSource(Secrets, env_file=home.env_file)),
        ("", EnvSettingsSource(Secrets)),
    )
    return [
        Override(name.upper() + place, name[len(PREFIX) :].split("__"), text)
        for place, source in sources
        for name, text in sorted(source.env_vars.items())
        if text and _is_meant_as_setting(name)
    ]


def _is_meant_as_setting(name: str) -> bool:
    """Other AUTOHEDGE_ variables are left alone: Kubernetes sets AUTOHEDGE_PORT, for one."""
    key = name[len(PREFIX) :]
    return name.upper().startswith(PREFIX) and bool(
        "__" in key
        or key.partition("_")[0] in Settings.model_fields
        or get_close_matches(key, Settings.model_fields, cutoff=0.75)
    )


def apply_override(document: dict[str, Any], override: Override) -> KeyPath:
    """Changes the document, and returns where."""
    if len(override.keys) > NESTING_MAX:
        raise BadInputError(f"{override.source}: no setting has that many parts")
    section, _, rest = override.keys[0].partition("_")
    if rest and section in Settings.model_fields:
        raise BadInputError(
            f"{override.source}: put two underscores between table and key, as in "
            f"{PREFIX}LIMITS__MAX_ORDER"
        )
    path: KeyPath = ()
    table: Any = document
    for depth, typed in enumerate(override.keys, 1):
        key = _key_in(table, typed, path, override)
        path += (canonical_symbol(typed) if path == ("tokens",) else key,)
        if depth == len(override.keys):
            table[key] = _value(override)
        elif isinstance(table, list):
            table = table[int(key)]
        else:
            table = table.setdefault(key, [] if path == ("watchlist",) else {})
    return path


def _key_in(table: Any, typed: str, path: KeyPath, override: Override) -> str | int:
    if path == ("watchlist",) and isinstance(table, list):
        for index, each in enumerate(table):
            if isinstance(each, dict) and str(each.get("name")).lower() == typed:
                return index
        raise BadInputError(f"{override.source}: no watchlist is named {typed!r}")
    if not isinstance(table, dict):
        raise BadInputError(f"{override.source}: {path[-1]} is not a table, so it has no keys")
    if path == ("tokens",):
        symbol = canonical_symbol(typed)
        return next((str(key) for key in table if canonical_symbol(key) == symbol), symbol)
    return typed


def _value(override: Override) -> object:
    text = override.text.strip()
    if not text.startswith(("[", "{")):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise BadInputError(f'{override.source}: write a list as JSON: ["5%", "$500"]') from None
