"""A minimal HTTP server for `/healthz`, `/readyz` and `/metrics`."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from http import HTTPStatus

from pydantic import Field

from sidelane_runtime.metrics.families import register_gauge, render_metrics
from sidelane_runtime.metrics.process_metrics import measure_process
from sidelane_runtime.settings import EnvironmentSettings, load_settings
from sidelane_runtime.sockets import create_listening_socket
from sidelane_runtime.tasks import BackgroundTasks

_REQUEST_TIMEOUT_SECONDS = 5
_MAX_HEAD_BYTES = 16 * 1024
_RESPONSE_HEAD_TEMPLATE = (
    "HTTP/1.1 {0.value} {0.phrase}\r\n"
    "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
    "Content-Length: {1}\r\n"
    "Connection: close\r\n\r\n"
)


class MetricsSettings(EnvironmentSettings):
    metrics_port: int | None = Field(
        None, ge=1, le=65535, description="A port for `/metrics`, `/healthz` and `/readyz`."
    )
    metrics_host: str = Field(
        "127.0.0.1", description="The bind address of that port, which has no authentication."
    )


class ProbeServer:
    def __init__(self, service: str) -> None:
        self._service = service
        self.is_ready: Callable[[], bool] = lambda: False
        register_gauge(
            "sidelane_ready", "Whether the process accepts requests.", lambda: self.is_ready()
        )

    async def handle_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        connection_errors = OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError
        with closing(writer), suppress(*connection_errors):
            async with asyncio.timeout(_REQUEST_TIMEOUT_SECONDS):
                method, _, rest = (await reader.readuntil(b"\r\n\r\n")).partition(b" ")
                status, text = self._build_response(
                    method, rest.partition(b" ")[0].partition(b"?")[0]
                )
                body = text.encode()
                writer.write(_RESPONSE_HEAD_TEMPLATE.format(status, len(body)).encode())
                writer.write(b"" if method == b"HEAD" else body)
                await writer.drain()

    def _build_response(self, method: bytes, path: bytes) -> tuple[HTTPStatus, str]:
        if method not in (b"GET", b"HEAD"):
            return HTTPStatus.NOT_IMPLEMENTED, "Use GET.\n"
        if path == b"/metrics":
            return HTTPStatus.OK, render_metrics(self._service)
        if path == b"/readyz" and not self.is_ready():
            return HTTPStatus.SERVICE_UNAVAILABLE, "Starting, stopping, or without NATS.\n"
        if path in (b"/healthz", b"/readyz"):
            return HTTPStatus.OK, "ok\n"
        return HTTPStatus.NOT_FOUND, "This port has /metrics, /healthz and /readyz.\n"


@asynccontextmanager
async def serve_probes(service: str) -> AsyncIterator[ProbeServer]:
    settings, probes, tasks = (
        load_settings(MetricsSettings),
        ProbeServer(service),
        BackgroundTasks(),
    )
    if settings.metrics_port is None:
        yield probes
        return
    socket = create_listening_socket(settings.metrics_host, settings.metrics_port)
    with closing(
        await asyncio.start_server(probes.handle_connection, sock=socket, limit=_MAX_HEAD_BYTES)
    ):
        tasks.spawn(measure_process())
        try:
            yield probes
        finally:
            await tasks.close()
