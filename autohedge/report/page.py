"""One HTML page that holds all it needs, and that its own policy bars from any request."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from autohedge.domain.money import dollars_text, price_text
from autohedge.domain.text import printable
from autohedge.ledger.sqlite import Ledger
from autohedge.report.breakdown import UNATTRIBUTED
from autohedge.report.charts import chart_data
from autohedge.report.comparisons import Comparisons
from autohedge.report.decisions import news_shown
from autohedge.report.findings import Findings, examine
from autohedge.report.headlines import headlines_of, signed_dollars
from autohedge.report.tokens import FILLS_CHARTED


def report_page(ledger: Ledger, comparisons: Comparisons | None = None) -> str:
    """Safe to call while the ledger is being traded."""
    return render(examine(ledger, comparisons))


def render(findings: Findings) -> str:
    performance = findings.performance
    scripts = [get_plotlyjs()] if performance else []
    scripts.append(_asset("page.js"))
    hashes = [b64encode(sha256(script.encode()).digest()).decode() for script in scripts]
    return (
        _templates()
        .get_template("page.html")
        .render(
            vars(findings),
            headlines=headlines_of(findings),
            charts=chart_data(performance, findings.zone) if performance else None,
            style=Markup(_asset("page.css")),
            scripts=map(Markup, scripts),
            script_hashes=hashes,
        )
    )


def _asset(name: str) -> str:
    return files("autohedge.report").joinpath("templates", name).read_text(encoding="utf-8")


def _inert(value: object) -> object:
    """Escaping stops markup. This stops control and direction characters, and endless text."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("autohedge.report"),
        autoescape=True,
        finalize=_inert,
        undefined=StrictUndefined,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "dollars": dollars_text,
        "signed": signed_dollars,
        "price": price_text,
        "count": "{:,}".format,
        "news_shown": news_shown,
    }
    templates.globals |= {"FILLS_CHARTED": FILLS_CHARTED, "UNATTRIBUTED": UNATTRIBUTED}
    return templates
