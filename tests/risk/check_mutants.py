"""Judges a finished `mutmut run`: enough mutants were killed, and every survivor is explained."""

import sys
import tomllib
from collections import Counter
from pathlib import Path

from mutmut.mutation.data import SourceFileMutationData
from mutmut.mutation.diff_apply import get_diff_for_mutant
from mutmut.stats import status_by_exit_code

LEAST_KILLED = 0.95
EXPLANATIONS = Path(__file__).with_name("survivors.toml")


def results():
    for path in sorted(Path("autohedge/risk").rglob("*.py")):
        mutants = SourceFileMutationData(path=path)
        mutants.load()
        for name, exit_code in mutants.exit_code_by_key.items():
            yield name, path, status_by_exit_code[exit_code]


def described(name, path):
    """By function and new code, because mutmut renumbers mutants whenever a function changes."""
    function = name.removeprefix("autohedge.risk.").rpartition("__mutmut_")[0].replace(".x_", ".")
    diff = get_diff_for_mutant(name, path=path).splitlines()[2:]
    added = [line[1:].strip() for line in diff if line.startswith("+")]
    removed = [f"without {line[1:].strip()}" for line in diff if line.startswith("-")]
    return function, " ".join(added or removed)


def main():
    mutants = list(results())
    if not mutants:
        return "There are no results: run `make mutation`."
    # A timeout is no kill: on a busy machine it says nothing about the tests.
    alive = Counter(described(name, path) for name, path, status in mutants if status != "killed")
    entries = tomllib.loads(EXPLANATIONS.read_text())["survivor"]
    explained = Counter((each["function"], each["mutant"]) for each in entries if each["why"])
    share = 1 - alive.total() / len(mutants)
    print(f"Killed {len(mutants) - alive.total()} of {len(mutants)} mutants: {share:.1%}.")

    problems = [f"Unexplained survivor in {f}: {code}" for f, code in alive - explained]
    problems += [f"Explained, but no survivor, in {f}: {code}" for f, code in explained - alive]
    if share < LEAST_KILLED:
        problems.append(f"At least {LEAST_KILLED:.0%} must be killed.")
    return "\n".join(problems) or 0


if __name__ == "__main__":
    sys.exit(main())
