"""The systemd unit, by systemd's own static checks."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

UNIT = Path(__file__).parents[2] / "systemd/autohedge@.service"
ONLY_SINCE_254 = ("RestartSteps", "RestartMaxDelaySec")

pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")


def analyze(*arguments):
    command = ["systemd-analyze", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.fixture
def instance(tmp_path):
    """With a program that exists here, and without the keys that this systemd would ignore."""
    version = int(analyze("--version").stdout.split()[1])
    if version < 250:
        pytest.skip("needs systemd 250 or later")
    text = UNIT.read_text().replace("/opt/autohedge/bin/autohedge", sys.executable)
    lines = [x for x in text.splitlines() if version >= 254 or not x.startswith(ONLY_SINCE_254)]
    path = tmp_path / "autohedge@main.service"
    path.write_text("\n".join(lines))
    return path


def test_unit_has_no_unknown_key_or_bad_value(instance):
    done = analyze("verify", "--recursive-errors=no", instance)

    assert done.returncode == 0, done.stdout


def test_unit_has_an_exposure_of_at_most_two(instance):
    done = analyze("security", "--offline=true", "--threshold=20", instance)

    assert done.returncode == 0, done.stdout
