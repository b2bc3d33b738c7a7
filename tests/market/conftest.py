import pytest

from tests.support.http import LoopbackServer


@pytest.fixture
def server():
    with LoopbackServer() as server:
        yield server
