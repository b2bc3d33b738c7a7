import pytest

from tests.support.world import World


@pytest.fixture
def make_world(tmp_path):
    worlds = []

    def make(limits=None, **options):
        worlds.append(World(tmp_path, limits, **options))
        return worlds[-1]

    yield make
    for world in worlds:
        world.ledger.close()


@pytest.fixture
def world(make_world):
    return make_world()
