import logging
import sys
import threading

import pytest
import sentry_sdk
from loguru import logger

from tests.support.collector import Collector


@pytest.fixture
def collector():
    with Collector() as server:
        yield server
    sentry_sdk.get_global_scope().set_client(None)


@pytest.fixture
def restore_logging(monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)
    monkeypatch.setattr(logging.root, "handlers", [])
    yield
    logging.captureWarnings(False)
    logger.configure(handlers=[], patcher=lambda record: None)
