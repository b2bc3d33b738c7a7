"""Scrubbed logs for a terminal, journald and a rotated file."""

import json
import logging
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable
from datetime import UTC
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loguru import logger

from autohedge.daemon.scrubbing import Scrubber

if TYPE_CHECKING:
    from loguru import Record

LOG_FILE_NAME = "autohedge.log"
FILE_BYTES_MAX = 10_000_000
OLD_FILES_MAX = 5
TEXT_CHARS_MAX = 20_000
_JOURNAL_PRIORITIES = {"CRITICAL": 2, "ERROR": 3, "WARNING": 4, "DEBUG": 7, "TRACE": 7}
_JOURNAL_INFO = 6
_URL = re.compile(r"(https?://)(?:[^\s/@]*@)?([^\s/?]*)\S*")


def start_logging(
    log_folder: Path | None,
    scrubber: Scrubber,
    *,
    terminal: bool = True,
    json_lines: bool = False,
    level: str = "INFO",
) -> None:
    """Replaces every earlier sink. `terminal=False` leaves stderr to a live view."""
    logger.remove()
    logger.configure(patcher=partial(_clean, scrubber))
    options: dict[str, Any] = {"level": level.upper(), "diagnose": False, "backtrace": False}
    if terminal:
        style = _json if json_lines else _journal if _stderr_is_journal() else _terminal
        logger.add(sys.stderr, format=style, **options)
    if log_folder is not None:
        try:
            log_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            logger.add(
                str(log_folder / LOG_FILE_NAME).replace("{", "{{").replace("}", "}}"),
                format=_json if json_lines else _terminal,
                rotation=FILE_BYTES_MAX,
                retention=OLD_FILES_MAX,
                encoding="utf-8",
                **options,
            )
        except OSError as error:  # no reason to leave positions without their stops
            logger.warning("No log file is kept: {}", error)
    logging.basicConfig(
        handlers=[_LibraryHandler()], format="%(message)s", level=logging.WARNING, force=True
    )
    logging.captureWarnings(True)
    threading.excepthook = lambda failure: logger.opt(exception=failure.exc_value).error(
        "A thread died"
    )
    sys.excepthook = lambda _type, error, _traceback: print(
        _inert(scrubber(_traceback_text(error))), file=sys.stderr
    )


class _LibraryHandler(logging.Handler):
    """Passes on the warnings of libraries, with each URL cut down to its host."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            level = "ERROR" if record.levelno >= logging.ERROR else "WARNING"
            with logger.catch(message="A library's log message could not be read"):
                logger.log(level, "{}: {}", record.name, _URL.sub(r"\1\2", self.format(record)))


def _clean(scrubber: Scrubber, record: "Record") -> None:
    """Changes the record itself, because loguru prints it whole when a sink fails."""
    extra = {key: str(value) for key, value in record["extra"].items() if value is not None}
    if record["exception"] and (error := record["exception"].value):
        extra["traceback"] = _traceback_text(error)
    record["exception"] = None
    record["message"] = _inert(scrubber(record["message"]))
    record["extra"] = {key: _inert(scrubber(text)) for key, text in extra.items()}


def _traceback_text(error: BaseException) -> str:
    return "".join(traceback.format_exception(error)).rstrip()


def _inert(text: str) -> str:
    if len(text) > TEXT_CHARS_MAX:
        text = f"{text[: TEXT_CHARS_MAX // 2]} … {text[-TEXT_CHARS_MAX // 2 :]}"
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text
    )


def _body(record: "Record") -> str:
    """Later lines are marked, so that quoted text cannot pass for an entry of its own."""
    extra = record["extra"]
    ids = " ".join(f"{key}={extra[key]}" for key in ("run", "order") if key in extra)
    text = f"[{ids}] {record['message']}" if ids else record["message"]
    if "traceback" in extra:
        text += f"\n{extra['traceback']}"
    return text.replace("\n", "\n  | ")


def _as_text(record: "Record", render: Callable[["Record"], str]) -> str:
    """loguru reads a format as a template with markup, so the text goes in by reference."""
    record["extra"]["_text"] = render(record)
    return "{extra[_text]}\n"


def _terminal(record: "Record") -> str:
    prefix = "<dim>{time:YYYY-MM-DD HH:mm:ss!UTC}Z</dim> <level>{level: <7}</level> "
    return prefix + _as_text(record, _body)


def _journal_lines(record: "Record") -> str:
    priority = _JOURNAL_PRIORITIES.get(record["level"].name, _JOURNAL_INFO)
    return "\n".join(f"<{priority}>{line}" for line in _body(record).split("\n"))


def _json_line(record: "Record") -> str:
    fields = {
        "time": record["time"].astimezone(UTC).isoformat(timespec="milliseconds"),
        "level": record["level"].name,
        "message": record["message"],
    }
    extra = {key: text for key, text in record["extra"].items() if key not in {"_text", *fields}}
    return json.dumps(fields | extra)


_journal = partial(_as_text, render=_journal_lines)
_json = partial(_as_text, render=_json_line)


def _stderr_is_journal() -> bool:
    """The variable alone is not enough: a redirected child inherits it."""
    try:
        stream = os.fstat(sys.stderr.fileno())
    except (OSError, ValueError):
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
