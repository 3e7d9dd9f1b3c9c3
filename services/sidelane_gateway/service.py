"""Starts the features and the HTTP server."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial

import uvicorn

from sidelane_gateway.app import COLLECTIONS, FEATURES, RAW_ROUTES, create_api
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.app import GatewayApp
from sidelane_gateway.http.protocol import GatewayHttpProtocol
from sidelane_gateway.http.websocket_protocol import GatewayWebSocketProtocol
from sidelane_gateway.identity import set_admin_key
from sidelane_gateway.relays.responses_websocket import serve_websocket
from sidelane_gateway.settings import GatewaySettings
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.settings import load_settings
from sidelane_runtime.sockets import create_listening_socket
from sidelane_tools.pipeline import ToolPipeline

_BACKLOG = 4096


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signal handling to the process, which other services may share."""
        yield


@asynccontextmanager
async def serve(runtime: Runtime) -> AsyncIterator[None]:
    settings = load_settings(GatewaySettings)
    await runtime.registry.watch_collections(*(collection.model for collection in COLLECTIONS))
    if settings.admin_key:
        await set_admin_key(runtime.registry, settings.admin_key.get_secret_value())
    gateway = Gateway(runtime, settings, await ToolPipeline.start(runtime))
    await gateway.rate_limiter.start()
    runtime.tasks.spawn(runtime.events.create_missing_stream())
    # NATS may lose its data while the audit service is down.
    runtime.tasks.spawn_periodic(2, runtime.events.create_missing_stream)
    app = GatewayApp(gateway, RAW_ROUTES, create_api(), partial(serve_websocket, gateway))
    server = _Server(_build_server_config(app, gateway))
    async with AsyncExitStack() as exit_stack:
        for feature in FEATURES:
            for lifespan in feature.lifespans:
                await exit_stack.enter_async_context(lifespan(gateway))
        socket = exit_stack.enter_context(
            create_listening_socket(settings.host, settings.port, _BACKLOG, settings.reuse_port)
        )
        server_task = asyncio.create_task(server.serve([socket]))

        async def stop_server() -> None:
            gateway.is_stopping = server.should_exit = True
            await server_task

        runtime.before_stop.append(stop_server)
        yield


def _build_server_config(app: GatewayApp, gateway: Gateway) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=GatewayHttpProtocol,
        ws=GatewayWebSocketProtocol,
        ws_max_size=gateway.runtime.settings.max_request_bytes,
        # A synchronous client may not answer pings while it runs a function.
        ws_ping_timeout=None,
        # A compressed message's length would reveal information about its values.
        ws_per_message_deflate=False,
        interface="asgi3",
        lifespan="off",
        # A pipelined request would continue the trace of the one before it.
        reset_contextvars=True,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        # Longer than the minute after which load balancers drop an idle connection.
        timeout_keep_alive=75,
        timeout_lame_duck=gateway.settings.lame_duck_seconds,
        timeout_graceful_shutdown=int(gateway.runtime.settings.drain_seconds),
    )
