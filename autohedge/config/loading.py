"""Reads a home's settings and secrets."""

import tomllib

from autohedge.config.home import Home
from autohedge.config.secrets import Secrets
from autohedge.config.settings import Settings


def load_settings(home: Home) -> Settings:
    return Settings.model_validate(tomllib.loads(home.config_file.read_text("utf-8-sig")))


def load_secrets(home: Home) -> Secrets:
    return Secrets(_env_file=home.env_file)
