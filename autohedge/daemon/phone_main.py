"""The errand that sends one message with Apprise. It prints each URL's problem, or null."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from apprise import Apprise, NotifyFormat, NotifyType, OverflowMode
from apprise.utils.parse import parse_urls


def send(url: str, title: str, body: str, is_alert: bool) -> str | None:
    """Apprise's own account of a failure is left out, because it can quote the URL."""
    service = Apprise.instantiate(url)
    if service is None:
        return "is not one that Apprise knows"
    service.overflow_mode = OverflowMode.SPLIT
    kind = NotifyType.FAILURE if is_alert else NotifyType.INFO
    sent = Apprise(service).notify(body, title, kind, body_format=NotifyFormat.TEXT)
    return None if sent else "did not take the message"


def main() -> None:
    message = json.load(sys.stdin)
    urls = parse_urls(message.pop("urls")) or [""]  # type: ignore[no-untyped-call]
    with ThreadPoolExecutor(len(urls)) as pool:
        print(json.dumps(list(pool.map(partial(send, **message), urls))))


if __name__ == "__main__":
    main()
