"""Sends one alert for a home whose config, or even whose .env, may be broken."""

from contextlib import closing, suppress

from autohedge.config.home import Home
from autohedge.config.secrets import Secrets
from autohedge.domain.alerts import Alert
from autohedge.domain.clock import SystemClock


def send_lone_alert(home: Home, alert: Alert) -> None:
    """It opens no log file: the command says the same, and may be running as root."""
    secrets = _readable_secrets(home)
    if not secrets.sentry_dsn and not secrets.apprise_urls:
        return
    # Imported here, so that `kill` pays for them only if there is someone to tell.
    from autohedge.daemon.alerts import Alerts
    from autohedge.daemon.logs import start_logging
    from autohedge.daemon.scrubbing import Scrubber

    scrubber = Scrubber(secrets)
    start_logging(None, scrubber, level="CRITICAL")
    with closing(Alerts(secrets, scrubber, SystemClock(), home.path.name)) as alerts:
        alerts(alert)


def _readable_secrets(home: Home) -> Secrets:
    with suppress(OSError, ValueError):
        return Secrets(_env_file=home.env_file)
    return Secrets()
