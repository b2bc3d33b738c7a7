"""A scriptable HTTP server on loopback.

with LoopbackServer() as server:
    server.on("/price/v3", {"some": "json"})  # every time
    server.on("/order", Response(status=429), {"ok": 1})  # in turn; the last repeats
    server.on("/echo", lambda request: request.json())
    ...  # call server.url, then look at server.requests
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes

    def json(self):
        return json.loads(self.body)


@dataclass
class Response:
    body: object = b""  # bytes and text are sent as they are, anything else as JSON
    status: int = 200
    headers: dict = field(default_factory=dict)
    seconds_per_byte: float = 0
    hang_up: bool = False  # close the connection without answering


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        url = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, sent)
        response = self.server.answer(request)
        if not response.hang_up:
            with suppress(ConnectionError):
                self.send(response)

    do_GET = do_POST = serve  # noqa: N815

    def send(self, response):
        body = response.body
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(response.status)
        for name, value in {"content-length": len(body), **response.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if not response.seconds_per_byte:
            self.wfile.write(body)
            return
        for byte in body:
            if self.server.closing.wait(response.seconds_per_byte):
                return
            self.wfile.write(bytes([byte]))

    def log_message(self, *args):
        pass


class LoopbackServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.closing = threading.Event()
        self._scripts = {}
        self._lock = threading.Lock()

    def on(self, path, *answers):
        """Each answer is a Response, a body, or a function of the Request that returns either."""
        self._scripts[path] = list(answers)

    def requests_to(self, path):
        return [request for request in self.requests if request.path == path]

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            script = self._scripts.get(request.path, [Response(status=404)])
            answer = script.pop(0) if len(script) > 1 else script[0]
        answer = answer(request) if callable(answer) else answer
        return answer if isinstance(answer, Response) else Response(answer)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()
