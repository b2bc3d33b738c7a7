import json
import logging
import os
import sys

import pytest
from loguru import logger

from autohedge.config.secrets import Secrets
from autohedge.daemon import logs
from autohedge.daemon.scrubbing import Scrubber

CANARY = "sk-canary-123"
SCRUBBER = Scrubber(Secrets(openai_api_key=CANARY))

pytestmark = pytest.mark.usefixtures("restore_logging")


def log_a_failure():
    with logger.contextualize(run=7):
        logger.bind(order="o-1").opt(exception=ValueError(CANARY)).error(
            "{}", f"<red>{{x}}\x1b[2J {CANARY}\nforged"
        )


def test_log_is_scrubbed_and_inert_on_stderr_and_in_the_file(tmp_path, capsys):
    logs.start_logging(tmp_path / "{odd}", SCRUBBER)
    log_a_failure()
    text = capsys.readouterr().err
    assert text == (tmp_path / "{odd}" / logs.LOG_FILE_NAME).read_text()
    assert text.endswith(
        "ERROR   [run=7 order=o-1] <red>{x}\\x1b[2J [secret]\n"
        "  | forged\n  | ValueError: [secret]\n"
    )


def test_log_when_json_then_one_object_carries_ids_and_traceback(capsys):
    logs.start_logging(None, SCRUBBER, json_lines=True)
    log_a_failure()
    entry = json.loads(capsys.readouterr().err)
    assert (entry["run"], entry["order"]) == ("7", "o-1")
    assert entry["traceback"] == "ValueError: [secret]"


def test_log_under_journald_has_priorities_and_no_time(capfd, monkeypatch):
    stream = os.fstat(sys.stderr.fileno())
    monkeypatch.setenv("JOURNAL_STREAM", f"{stream.st_dev}:{stream.st_ino}")
    logs.start_logging(None, SCRUBBER)
    logger.warning("one\ntwo")
    assert capfd.readouterr().err == "<4>one\n<4>  | two\n"


def test_libraries_show_only_warnings_and_only_the_host_of_a_url(capsys):
    logs.start_logging(None, SCRUBBER, level="debug")
    logging.getLogger("httpx").info("GET https://rpc.example/token")
    logging.getLogger("urllib3").warning("retry https://me:pw@rpc.example/token?k=1")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith("urllib3: retry https://rpc.example")


def test_log_when_file_fills_then_it_rotates_and_old_files_go(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(logs, "FILE_BYTES_MAX", 200)
    logs.start_logging(tmp_path, SCRUBBER, terminal=False)
    for _ in range(20):
        logger.info("x" * 100)
    assert len(list(tmp_path.iterdir())) == logs.OLD_FILES_MAX + 1
    assert capsys.readouterr().err == ""
