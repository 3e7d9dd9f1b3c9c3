"""Starts the runner, which uses neither NATS nor MongoDB."""

import asyncio
import ctypes
import logging
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import override

import uvicorn

from sidelane_mcp_runner.app import RunnerApp
from sidelane_mcp_runner.config import load_config
from sidelane_mcp_runner.entries import ServerEntry
from sidelane_mcp_runner.pool import InstancePool
from sidelane_mcp_runner.settings import McpRunnerSettings
from sidelane_runtime.settings import StartupError, load_settings
from sidelane_runtime.sockets import create_listening_socket
from sidelane_runtime.telemetry.logs import configure_logs

log = logging.getLogger(__name__)

_PR_SET_DUMPABLE = 4


class _HttpServer(uvicorn.Server):
    @override
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        # Uvicorn would raise the signal again, before the child processes have been stopped.
        yield


def run_service() -> int:
    """Serve until SIGTERM or SIGINT, and return the exit status."""
    try:
        settings = load_settings(McpRunnerSettings)
        configure_logs("mcp-runner", settings.log_level)
        entries = load_config(settings.mcp_config, os.environ)
        listener = create_listening_socket(settings.mcp_runner_host, settings.mcp_runner_port)
    except StartupError as error:
        print(f"mcp-runner: {error}", file=sys.stderr)
        return 1
    if sys.platform == "linux":
        # Otherwise a child, which has the same user, could read the token from /proc/PID/environ.
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    with tempfile.TemporaryDirectory(prefix="mcp-runner-", ignore_cleanup_errors=True) as home_root:
        asyncio.run(_serve_entries(entries, settings, listener, Path(home_root)))
    return 0


async def _serve_entries(
    entries: Mapping[str, ServerEntry],
    settings: McpRunnerSettings,
    listener: socket.socket,
    home_root: Path,
) -> None:
    # Accepted sockets inherit this. asyncio sets it only if the socket's `proto` is TCP.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    pool = InstancePool(entries, settings, home_root)
    config = uvicorn.Config(
        RunnerApp(entries, settings, pool),
        ws="none",
        interface="asgi3",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    server = _HttpServer(config)
    stop_requested = asyncio.Event()
    for signal_number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_requested.set)

    async def drain_on_signal() -> None:
        await stop_requested.wait()
        await pool.drain_requests(settings.drain_seconds)
        server.should_exit = True

    drain_task = asyncio.create_task(drain_on_signal())
    log.info("serving %d servers on port %d", len(entries), settings.mcp_runner_port)
    try:
        await server.serve([listener])
    finally:
        drain_task.cancel()
        await pool.close()
