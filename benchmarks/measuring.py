"""Runs a command, and measures the whole process."""

import os
import subprocess
import tempfile
import time
from typing import NamedTuple


class Measured(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_mib: float
    output: str


def measure(command):
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        # Without cached bytecode, every start would be timed with a compilation in it.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} failed:\n{errors.read()[-2_000:]}")
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Measured(wall_seconds, cpu_seconds, usage.ru_maxrss / 1024, output.read())
