"""The errand that draws the report of the ledger named on its stdin."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

_NICENESS = 10


def main() -> None:
    with suppress(PermissionError):  # the systemd unit forbids it
        os.nice(_NICENESS)  # the guard comes first, and the imports are much of the work
    from autohedge.ledger.sqlite import Ledger
    from autohedge.report.page import report_page

    with Ledger(Path(json.load(sys.stdin))) as ledger:
        sys.stdout.buffer.write(report_page(ledger).encode())


if __name__ == "__main__":
    main()
