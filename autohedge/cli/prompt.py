"""The console that bare `autohedge` opens."""

import sys
from collections.abc import Iterator
from itertools import islice

from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory, InMemoryHistory
from rich.console import Console

from autohedge.cli.ask import open_consultant, show_answer
from autohedge.cli.options import current_home
from autohedge.cli.stages import labelled
from autohedge.cli.tables import console
from autohedge.daemon.consultant import Consultant
from autohedge.domain.errors import AutoHedgeError

RECENT_MAX = 5
_HISTORY_FILE = "tasks.history"
_TRADE = "/trade"
_QUIT_WORDS = ("quit", "exit", "q")
_HELP_WORDS = ("help", "?", "h")
_HELP = {
    "TASK": 'Analyse it and show the risk verdict, as in "NVDA for a 50k allocation"',
    f"{_TRADE} TASK": "The same, and place what the risk engine approves",
    "recent": f"The last {RECENT_MAX} tasks. Up and Down recall them, and Ctrl-R searches",
    "help, ?, h": "This list. `autohedge help` in a shell lists the other commands",
    "quit, q": "Leave. So do exit and Ctrl-D; Ctrl-C only stops a task",
}


class _Prompt:
    def __init__(self, consultant: Consultant, commands: list[str]) -> None:
        self._consultant, self._commands = consultant, commands
        self._terminal: Console = console()
        consultant.home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._tasks = FileHistory(consultant.home.path / _HISTORY_FILE)

    def converse(self) -> None:
        settings = self._consultant.settings
        account = f"{self._consultant.home.path}, {settings.mode}, model {settings.agents.model}"
        advice = f"Type a task, or help. Nothing is traded unless you begin with {_TRADE}."
        self._terminal.print(labelled("AutoHedge", account, details=[advice]))
        self._show_recent()
        for line in filter(None, map(str.strip, self._lines())):
            if line.casefold() in _QUIT_WORDS:
                return
            try:
                self._obey(line)
            except AutoHedgeError as error:
                self._terminal.print(labelled("Error", str(error), "red"))
            except KeyboardInterrupt:
                text = "The task was interrupted."
                if line.casefold().startswith(_TRADE):
                    text += " `autohedge orders` shows whether it placed any."
                self._terminal.print(labelled("Stopped", text, "yellow"))

    def _lines(self) -> Iterator[str]:
        if not sys.stdin.isatty():
            yield from (line.decode(errors="replace") for line in sys.stdin.buffer)
            return
        # A copy, so that the file gets only tasks, and those with any secret removed.
        earlier = InMemoryHistory(list(self._tasks.load_history_strings())[::-1])
        session = PromptSession[str]("\nautohedge> ", history=earlier)
        while True:
            try:
                yield session.prompt()
            except KeyboardInterrupt:
                continue
            except EOFError:
                return

    def _obey(self, line: str) -> None:
        first, *rest = line.casefold().split()
        if line.casefold() in _HELP_WORDS:
            for entry in _HELP.items():
                self._terminal.print(labelled(*entry))
        elif line.casefold() == "recent":
            self._show_recent()
        elif first in self._commands and all(each[0] == "-" for each in rest[1:]):
            # Whoever types "kill" here must not believe that it worked.
            text = f"That is a command, and was not run. In a shell: autohedge {line}"
            self._terminal.print(labelled("Not a task", text, "yellow"))
        else:
            trade = first == _TRADE
            task = line[len(_TRADE) :].strip() if trade else line
            # Stored without /trade, so that Up and Enter on another day cannot place an order.
            self._tasks.store_string(self._consultant.read_task(task))
            show_answer(self._consultant, task, trade)

    def _show_recent(self) -> None:
        newest_first = dict.fromkeys(self._tasks.load_history_strings())
        for number, task in enumerate(islice(newest_first, RECENT_MAX)):
            self._terminal.print(labelled("" if number else "Recent", task))


def open_console(commands: list[str]) -> None:
    with open_consultant(current_home()) as consultant:
        _Prompt(consultant, commands).converse()
