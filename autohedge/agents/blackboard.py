"""What the desk has found out about one subject."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from autohedge.agents.answers import Opinion, QuantReview, RiskAssessment, Sentiment, Thesis
from autohedge.domain.desk import Candidate

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Reading:
    """What a data tool returned, and the roles that are shown it."""

    tool: str
    roles: tuple[str, ...]
    text: str


class Findings(Generic[T]):
    """A field with one writer. A later finding supersedes an earlier one and never erases it."""

    def __init__(self, writer: str) -> None:
        self._writer = writer
        self.history: tuple[T, ...] = ()

    def add(self, writer: str, finding: T) -> None:
        if writer != self._writer:
            raise PermissionError(f"{writer} cannot write what belongs to {self._writer}")
        self.history += (finding,)

    @property
    def latest(self) -> T:
        return self.history[-1]


class Blackboard:
    def __init__(self, subject: str, candidate: Candidate | None, advisors: Iterable[str]) -> None:
        self.subject = subject
        self.candidate = candidate  # None if the subject cannot be traded here
        self.thesis = Findings[Thesis]("director")
        self.readings = Findings[Reading]("desk")
        self.sentiment = Findings[Sentiment]("sentiment")  # stays empty when there is no news
        self.quant = Findings[QuantReview]("quant")
        self.opinions = {name: Findings[Opinion](name) for name in advisors}
        self.risk = Findings[RiskAssessment]("risk")
