"""The typed answers of a run, read back from its log."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from autohedge.agents.answers import (
    Opinion,
    OrderPlan,
    QuantReview,
    Revision,
    RiskAssessment,
    Sentiment,
    Thesis,
)
from autohedge.domain.desk import DeskEvent


@dataclass(slots=True)
class SubjectFindings:
    """Each role's last word on one subject. None where the role was skipped or failed."""

    thesis: Thesis
    withdrawn: bool = False
    sentiment: Sentiment | None = None
    quant: QuantReview | None = None
    opinions: dict[str, Opinion] = field(default_factory=dict)  # by advisor
    risk: RiskAssessment | None = None
    plan: OrderPlan | None = None


def findings_of(events: Iterable[DeskEvent]) -> dict[str, SubjectFindings]:
    """By subject. Empty for the rules desk, which has no roles."""
    found: dict[str, SubjectFindings] = {}
    for event in events:
        if event.symbol is None or "answer" not in event.data:
            continue
        answer = event.data["answer"]
        if event.symbol not in found:
            found[event.symbol] = SubjectFindings(Thesis.model_validate(answer))
            continue
        findings = found[event.symbol]
        match event.role:
            case "director":
                revision = Revision.model_validate(answer)
                findings.thesis = revision.thesis
                findings.withdrawn = revision.decision == "withdraw"
            case "sentiment":
                findings.sentiment = Sentiment.model_validate(answer)
            case "quant":
                findings.quant = QuantReview.model_validate(answer)
            case "risk":
                findings.risk = RiskAssessment.model_validate(answer)
            case "execution":
                findings.plan = OrderPlan.model_validate(answer)
            case advisor:
                findings.opinions[advisor] = Opinion.model_validate(answer)
    return found
