import os
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_wheel(folder):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def test_wheel_holds_every_file_of_the_package(tmp_path):
    files = [path for path in (ROOT / "autohedge").rglob("*.*") if path.suffix != ".pyc"]

    with zipfile.ZipFile(build_wheel(tmp_path)) as wheel:
        assert {str(path.relative_to(ROOT)) for path in files} <= set(wheel.namelist())


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_works_when_installed_outside_the_checkout(tmp_path, source):
    online = os.environ | {"PYTHONPATH": ""}  # installing needs the package index
    package = build_wheel(tmp_path) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", package, env=online)

    command = (tmp_path / "venv/bin/autohedge", "demo", "--seconds", 20, "--home", "home")

    assert "filled buy" in run(*command, cwd=tmp_path)


def test_tests_refuse_connections_beyond_loopback():
    # Raises the audit event that a connection would, so that nothing is sent if the guard fails.
    with socket.socket() as unused, pytest.raises(ConnectionRefusedError):
        sys.audit("socket.connect", unused, ("192.0.2.1", 80))
