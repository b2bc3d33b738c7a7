"""The version of a ledger's format. Versions are zero-padded, so they sort as text."""

from pathlib import Path

from sqlalchemy import Connection

from autohedge.domain.errors import LedgerError
from autohedge.domain.text import printable

FORMAT_VERSION = "0001"
MIGRATIONS = Path(__file__).with_name("migrations")


def is_outdated(path: Path, version: str) -> bool:
    """Raises for a format that this release has no migration from."""
    if version > FORMAT_VERSION:
        raise LedgerError(
            f"{path} has ledger format {printable(version, 40)}, and this release reads up to "
            f"{FORMAT_VERSION}. Install the newer release, or `autohedge restore` a backup."
        )
    return version < FORMAT_VERSION


def migrate(connection: Connection) -> None:
    # Imported here because most commands never migrate, and alembic is slow to load.
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise LedgerError(f"cannot upgrade {connection.engine.url.database}: {error}") from None
