"""Turns a validation error into a message that names the source, the key and the likely fix."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from autohedge.config.files import secret_advice
from autohedge.config.overrides import KeyPath
from autohedge.config.settings import Settings
from autohedge.domain.text import printable

MISTAKES_SHOWN_MAX = 5
_PATTERN_ADVICE = {
    "name": "use up to 40 letters, digits, spaces, dots and dashes",
    "mint": "is not a mint address, which has 32 to 44 base58 characters",
}
_HEADERS = {"": "the top of the file", "watchlist": "[[watchlist]]", "tokens": "[tokens.SYMBOL]"}


def explain(error: ValidationError, file: Path, variables: Mapping[KeyPath, str]) -> str:
    """`variables` tells which variable set each overridden key."""
    details = error.errors(include_url=False)
    # A misspelt key also makes the right one missing, and a bad item leaves its list too short.
    typo_tables = {each["loc"][:-1] for each in details if each["type"] == "extra_forbidden"}
    parents = {each["loc"][:-1] for each in details}
    causes = [
        each
        for each in details
        if not (each["type"] == "missing" and each["loc"][:-1] in typo_tables)
        and not (each["type"] == "too_short" and each["loc"] in parents)
    ]
    lines = [_line(each, file, variables) for each in causes[:MISTAKES_SHOWN_MAX]]
    if len(causes) > len(lines):
        lines.append(f"and {len(causes) - len(lines)} more")
    return "\n".join(lines)


def _line(detail: ErrorDetails, file: Path, variables: Mapping[KeyPath, str]) -> str:
    path, problem = detail["loc"], _problem(detail)
    if not path:  # keys that disagree, which the problem names itself
        named = set(re.findall(r"\w+", problem))
        sources = [str(file), *(name for keys, name in variables.items() if keys[-1] in named)]
        return f"{' with '.join(sources)}: {printable(problem)}"
    sources = [name for keys, name in variables.items() if keys[: len(path)] == path[: len(keys)]]
    if sources and '"$' in problem:
        problem += " (a shell needs single quotes round a $)"
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path)
    source = sources[-1] if sources else file
    return f"{source}: {printable(key[1:], 80)}: {printable(problem)}"


def _problem(detail: ErrorDetails) -> str:
    path = detail["loc"]
    match detail["type"]:
        case "extra_forbidden":
            return _unknown_key(path)
        case "missing":
            return "is missing; add it"
        case "tuple_type" if path == ("watchlist",):
            return "start each watchlist with [[watchlist]], in double brackets"
        case "tuple_type":
            return 'must be a list in brackets, as in ["a", "b"]'
        case "model_type" | "dict_type":
            return f"must be a table, with its keys on the lines below {_header(str(path[0]))}"
        case "too_short" | "string_too_short":
            return "must not be empty"
        case "string_type":
            return "must be text, in quotes"
        case "string_pattern_mismatch" if path[-1] in _PATTERN_ADVICE:
            return _PATTERN_ADVICE[str(path[-1])]
    return detail["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)


def _unknown_key(path: KeyPath) -> str:
    typed = str(path[-1]).lower().replace("-", "_")
    tables = dict(_tables(Settings, ""))
    parts = [part for part in path[:-1] if isinstance(part, str)]
    here = tables.get("tokens" if parts[:1] == ["tokens"] else ".".join(parts), [])
    elsewhere = {key: name for name in sorted(tables, reverse=True) for key in tables[name]}
    if advice := secret_advice(typed):
        return advice.partition(": ")[2]
    if typed in elsewhere and typed not in here:
        return f"is in the wrong table; move it to {_header(elsewhere[typed])}"
    if likely := get_close_matches(typed, here, n=1):
        return f"unknown key; did you mean {likely[0]}?"
    if likely := get_close_matches(typed, elsewhere, n=1, cutoff=0.8):
        return f"unknown key; did you mean {likely[0]}, in {_header(elsewhere[likely[0]])}?"
    return f"unknown key; the keys here include {', '.join(here[:10])}"


def _header(table: str) -> str:
    return _HEADERS.get(table, f"[{table}]")


def _tables(annotation: Any, name: str) -> Iterator[tuple[str, list[str]]]:
    """The dotted name and the keys of each table within this type."""
    for argument in get_args(annotation):
        yield from _tables(argument, name)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield name, list(annotation.model_fields)
        for key, field in annotation.model_fields.items():
            yield from _tables(field.annotation, f"{name}.{key}".lstrip("."))
