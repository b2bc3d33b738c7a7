from contextlib import closing

import pytest

from tests.support.live import LiveWorld


@pytest.fixture
def unstarted(tmp_path):
    with closing(LiveWorld(tmp_path)) as world:
        yield world


@pytest.fixture
def world(unstarted):
    return unstarted.start()
