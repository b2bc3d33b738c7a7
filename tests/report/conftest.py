import pytest

from tests.support.world import NO_CHURN_LIMITS, World


@pytest.fixture
def world(tmp_path):
    (tmp_path / "autohedge.toml").touch()
    return World(tmp_path, NO_CHURN_LIMITS, paper={"network_fee": "$0.10"})
