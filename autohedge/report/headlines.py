"""The few figures that the page and the terminal both lead with."""

from decimal import Decimal
from typing import NamedTuple

from autohedge.domain.money import dollars_text
from autohedge.report.findings import Findings, Performance, Strategy


class Headline(NamedTuple):
    label: str
    figure: str
    detail: str


def signed_dollars(usd: Decimal | float) -> str:
    text = dollars_text(Decimal(usd))
    return text if text.startswith("-") or text == "$0.00" else f"+{text}"


def signed_percent(share: float) -> str:
    return f"{share:+.2%}" if round(share, 4) else "0.00%"


def headlines_of(findings: Findings) -> list[Headline]:
    books, total, performance = findings.books, findings.profits.total, findings.performance
    put_in = f"{dollars_text(books.contributed_usd)} put in, net"
    costs = f"after {dollars_text(total.fees_usd)} of network fees"
    if total.model_usd:
        costs += f" and {dollars_text(total.model_usd)} of model spend"
    return [
        Headline("Equity", dollars_text(books.equity_usd), put_in),
        Headline("Net profit", signed_dollars(total.net_usd), costs),
        *(_measures(performance) if performance else ()),
        Headline("Fills", f"{total.fills:,}", f"and {findings.refused:,} refused"),
    ]


def _measures(performance: Performance) -> list[Headline]:
    def rival(label: str, strategy: Strategy | None, detail: str) -> Headline:
        if strategy is None:
            return Headline(label, "n/a", "no comparison could be made")
        return Headline(label, signed_percent(strategy.gain), detail)

    day, symbols = performance.worst_day, performance.held_symbols
    held = symbols[0] if len(symbols) == 1 else f"equal parts of {len(symbols)} tokens"
    worst = f"{day.date}" if day.lowest_usd else "no day had a loss"
    if day.lowest_usd and day.limit_usd:
        worst += f", {-day.lowest_usd / day.limit_usd:.0%} of its limit"
    return [
        Headline("Return", signed_percent(performance.account.gain), "before model spend"),
        rival("Holding", performance.holding, held),
        rival("Rules desk", performance.rules, "on the same prices"),
        Headline("Max drawdown", f"{performance.max_drawdown:z.2%}", "from a peak"),
        Headline("Worst day", signed_dollars(day.lowest_usd), worst),
    ]
