"""The small HTTP server on loopback that the demo's tools call."""

import contextlib
import json
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from sidelane_cli.local.ports import LOOPBACK, find_free_port


@dataclass(frozen=True, repr=False)
class SampleRequest:
    target: str
    path_values: dict[str, str]
    headers: Message
    body: bytes


# Returns the status code and the JSON response body.
RouteHandler = Callable[[SampleRequest], tuple[int, object]]


class SampleApi(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        port = find_free_port()
        super().__init__((LOOPBACK, port), _Handler)
        self.address = f"{LOOPBACK}:{port}"
        self.url = f"http://{self.address}"
        self._routes: dict[str, RouteHandler] = {}

    def add_route(self, pattern: str, handler: RouteHandler) -> None:
        """Register `handler` for `pattern`, a regex such as `GET /orders/(?P<id>[^/]+)`."""
        self._routes[pattern] = handler

    def dispatch_request(
        self, method: str, target: str, headers: Message, body: bytes
    ) -> tuple[int, object]:
        for pattern, route in self._routes.items():
            if match := re.fullmatch(pattern, f"{method} {urlsplit(target).path}"):
                return route(SampleRequest(target, match.groupdict(), headers, body))
        return 404, {"error": "The sample API has no such route."}


@contextlib.contextmanager
def run_sample_api() -> Iterator[SampleApi]:
    with SampleApi() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: SampleApi

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, document = self.server.dispatch_request(self.command, self.path, self.headers, body)
        response_body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(response_body)))
        self.end_headers()
        self.wfile.write(response_body)

    do_POST = do_GET

    def log_message(self, *_: object, **__: object) -> None:
        """Disable the access log, which would contain the account ids."""
