"""A small read-only HTTP server that answers only to its own names."""

import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from io import SEEK_END, BytesIO
from ipaddress import ip_address
from pathlib import Path
from shutil import copyfileobj
from socketserver import ThreadingTCPServer
from threading import BoundedSemaphore, Thread
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from loguru import logger

from autohedge.config.monitoring import MonitoringSettings
from autohedge.domain.errors import AutoHedgeError

CONNECTIONS_MAX = 16
_SILENCE_SECONDS_MAX = 10
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Page(NamedTuple):
    body: bytes | Path
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK
    refresh_seconds: int | None = None


class Server(ThreadingTCPServer):
    """Serves from its making until `close`. Raises OSError if it cannot listen."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = CONNECTIONS_MAX

    def __init__(
        self, settings: MonitoringSettings, pages: Mapping[str, Callable[[], Page]]
    ) -> None:
        self.address_family = socket.AF_INET6 if settings.address.version == 6 else socket.AF_INET
        self._names = {"localhost", *map(str.lower, settings.host_names)}
        self._pages = pages
        self._slots = BoundedSemaphore(CONNECTIONS_MAX)
        super().__init__((str(settings.address), settings.port or 0), _Handler)
        Thread(target=self.serve_forever, name="server", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def page_for(self, host: str, path: str) -> Page:
        if not self._is_ours(host):
            text = b"This host name is not in monitoring.host_names.\n"
            return Page(text, status=HTTPStatus.FORBIDDEN)
        if (make := self._pages.get(path.partition("?")[0])) is None:
            return Page(f"Try {', '.join(self._pages)}\n".encode(), status=HTTPStatus.NOT_FOUND)
        try:
            return make()
        except AutoHedgeError as error:
            logger.warning("{} was not served: {}", path.partition("?")[0], error)
            return Page(b"Not available now; see the log.\n", status=HTTPStatus.SERVICE_UNAVAILABLE)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(ConnectionError, TimeoutError):
                super().finish_request(request, client_address)
        finally:
            self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.exception("A request to the monitoring server failed")

    def _is_ours(self, host: str) -> bool:
        """A web page can point a name of its own at this machine, but not an IP address."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return "@" not in host and (name in self._names or ip_address(name) is not None)
        except ValueError:
            return False


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = _SILENCE_SECONDS_MAX

    def do_GET(self) -> None:
        page = self.server.page_for(self.headers.get("Host", ""), self.path)
        with page.body.open("rb") if isinstance(page.body, Path) else BytesIO(page.body) as body:
            self._send_head(page, body.seek(0, SEEK_END))
            body.seek(0)
            if self.command == "GET":
                copyfileobj(body, self.wfile)

    def do_HEAD(self) -> None:
        self.do_GET()

    def _send_head(self, page: Page, size_bytes: int) -> None:
        self.send_response_only(page.status)
        headers = {"Content-Type": page.content_type, "Content-Length": size_bytes, **_HEADERS}
        if page.refresh_seconds:
            headers["Refresh"] = page.refresh_seconds
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """Probes would drown the log."""
