"""The version of a ledger's format."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

FORMAT_VERSION = "0001"


def format_version(connection: Connection) -> str | None:
    """None for a file with no ledger in it."""
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]


def migrate(connection: Connection) -> None:
    # Imported here because most commands never migrate, and alembic is slow to load.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    scripts = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", scripts.replace("%", "%%"))
    command.upgrade(config, "head")
