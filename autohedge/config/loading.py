"""Reads a home's settings and secrets. Every mistake is a BadInputError."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from autohedge.config.files import check_env_file, read_toml
from autohedge.config.home import Home
from autohedge.config.mistakes import explain
from autohedge.config.overrides import apply_override, read_overrides
from autohedge.config.secrets import Secrets
from autohedge.config.settings import Settings
from autohedge.domain.errors import BadInputError

Document = dict[str, Any]


def load_settings(home: Home) -> Settings:
    return _validate(read_toml(home.config_file), home)


def reload_settings(home: Home) -> Settings:
    """An empty file is a save gone wrong, and not a wish for every default."""
    if not (document := read_toml(home.config_file)):
        raise BadInputError(f"{home.config_file}: is empty")
    return _validate(document, home)


def default_settings(home: Home, complete: Callable[[Document], None] | None = None) -> Settings:
    """For commands that work before `init`. A file that was asked for by name must exist."""
    is_default_file = home.config_file == Home.locate(home.path).config_file
    is_absent = is_default_file and not os.path.lexists(home.config_file)
    return _validate({} if is_absent else read_toml(home.config_file), home, complete)


def load_secrets(home: Home) -> Secrets:
    check_env_file(home.env_file)
    secrets = Secrets(_env_file=home.env_file)
    if secrets.wallet_key_file is None:
        return secrets
    try:
        key_file = home.path / Path(secrets.wallet_key_file).expanduser()
    except RuntimeError:
        raise BadInputError("WALLET_KEY_FILE: its ~ names no user; give the full path") from None
    return secrets.model_copy(update={"wallet_key_file": key_file})


def _validate(
    document: Document, home: Home, complete: Callable[[Document], None] | None = None
) -> Settings:
    variables = {apply_override(document, each): each.source for each in read_overrides(home)}
    if complete:
        complete(document)
    try:
        return Settings.model_validate(document)
    except ValidationError as error:
        # Not chained: pydantic's own text quotes the values.
        raise BadInputError(explain(error, home.config_file, variables)) from None
