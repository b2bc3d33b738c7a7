"""What every stage of one run shares: the brief, the budget and the deadline."""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, TypeVar

from autohedge.agents.forms import A, Form
from autohedge.agents.handoffs import Handoff
from autohedge.agents.journal import Record
from autohedge.agents.models import Models
from autohedge.agents.summaries import summary_of
from autohedge.agents.threads import spawn
from autohedge.domain.desk import Brief, Clerk, DeskEvent
from autohedge.domain.errors import DeskError, ServiceError
from autohedge.domain.text import printable

T = TypeVar("T")

FETCH_SECONDS_MAX = 20
_FETCH_SHARE_MAX = 0.25  # of the time left, so that a hung source leaves time to decide


@dataclass(frozen=True, slots=True)
class Run:
    brief: Brief
    clerk: Clerk
    models: Models
    deadline: float  # on the monotonic clock
    closed: Future[None]  # done once the desk is closed
    began: float = field(default_factory=time.monotonic)

    def now(self) -> datetime:
        """The brief's time, and as much again as the run has taken."""
        return self.brief.time + timedelta(seconds=time.monotonic() - self.began)

    def consult(
        self, role: str, handoff: Handoff, form: Form[A], record: Record
    ) -> tuple[A, dict[str, Any]]:
        """An answer and where it came from. A failure is recorded, then raised."""
        subject = handoff.get("subject")

        def note(text: str) -> None:
            record(DeskEvent(role, subject, "note", text, {}))

        try:
            answer, model = self.models.ask(role, handoff, form, self.clerk, self.deadline, note)
        except DeskError as error:
            record(DeskEvent(role, subject, "error", str(error), {"handoff": handoff}))
            raise type(error)(f"{role}{f' on {subject}' if subject else ''}: {error}") from None
        return answer, {"model": model, "handoff": handoff}

    def ask(self, role: str, handoff: Handoff, form: Form[A], record: Record) -> A:
        answer, origin = self.consult(role, handoff, form, record)
        data = {"answer": answer.model_dump(), **origin}
        record(DeskEvent(role, handoff["subject"], "answer", summary_of(answer), data))
        return answer

    def fetch(self, source: Callable[[], T]) -> T:
        """Outside data, or ServiceError if the source fails in any way or is slow."""
        seconds = min(FETCH_SECONDS_MAX, (self.deadline - time.monotonic()) * _FETCH_SHARE_MAX)
        fetched = spawn(source)
        either: list[Future[Any]] = [fetched, self.closed]
        wait(either, max(seconds, 0), FIRST_COMPLETED)
        if not fetched.done():
            raise ServiceError("no answer in time")
        if error := fetched.exception():
            # Only our own messages are known to hold no secret, such as a key in a URL.
            known = isinstance(error, ServiceError)
            raise ServiceError(printable(str(error), 200) if known else type(error).__name__)
        return fetched.result()
