"""Runs a command in this process, which saves the second that starting one takes."""

from click.testing import CliRunner

from autohedge.cli.main import autohedge


def invoke(home, *arguments):
    """Returns what it printed. An error is raised, not turned into an exit code."""
    line = [*map(str, arguments), "--home", str(home)]
    done = CliRunner().invoke(autohedge, line, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout
