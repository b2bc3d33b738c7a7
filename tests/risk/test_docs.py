import re
from pathlib import Path

from autohedge.domain.verdicts import Code
from autohedge.risk.limits import ACCOUNT_WIDE, Limits

PAGE = Path(__file__).parents[2] / "docs/risk.md"
LIMITS = PAGE.read_text().split("\n## Limits")[1].split("\n## ")[0]
ROWS = re.findall(r"^\|(?: `(\w+)`( †)?)? \|(?: `?([^|`]*)`?)? \|(?: `(\w+)`)? \|", LIMITS, re.M)


def shown(default):
    if isinstance(default, list):
        return ", ".join(default) or "none"
    return "none" if default is None else str(default).lower() if default is True else str(default)


def test_table_has_every_setting_with_its_default_and_whether_a_token_can_override_it():
    documented = {setting: (default, not mark) for setting, mark, default, _ in ROWS if setting}

    assert documented == {
        setting: (shown(default), setting in ACCOUNT_WIDE)
        for setting, default in Limits().model_dump(mode="json").items()
    }


def test_table_has_every_code():
    assert {code for *_, code in ROWS if code} == set(Code)
