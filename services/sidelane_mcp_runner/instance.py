"""One process of a stdio server, or one connection to an HTTP+SSE server."""

import asyncio
import hashlib
import logging
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sidelane_core.masking import Masker
from sidelane_mcp_runner.entries import ServerEntry, SseTarget
from sidelane_mcp_runner.messages import (
    Json,
    RunnerError,
    build_notification,
    get_object,
    parse_message,
)
from sidelane_mcp_runner.relay import PendingRequest, Relay
from sidelane_mcp_runner.settings import McpRunnerSettings
from sidelane_mcp_runner.transports.sse import run_sse_connection
from sidelane_mcp_runner.transports.stderr_log import StderrLog
from sidelane_mcp_runner.transports.stdio import run_stdio_server
from sidelane_runtime.tasks import BackgroundTasks

log = logging.getLogger(__name__)

_FLOOD_WINDOW_SECONDS = 10
_MAX_UNDELIVERED_MESSAGES = 10_000
_MAX_UNDELIVERED_BYTES = 64 * 1024 * 1024
_DISCOVERY_GRACE_SECONDS = 2


@dataclass(frozen=True, slots=True, repr=False)
class Identity:
    """Requests with different identities never share an instance."""

    server_name: str
    organization: str
    values: tuple[str, ...] | None
    """The values of the entry's variables, or None for a read of its lists without them."""


class ServerInstance:
    def __init__(
        self,
        entry: ServerEntry,
        identity: Identity,
        settings: McpRunnerSettings,
        tasks: BackgroundTasks,
        on_stop: Callable[[ServerInstance], None],
    ) -> None:
        self._entry = entry
        self._settings = settings
        self._tasks = tasks
        self._on_stop = on_stop
        # The proxy masks the variables, but does not know the secrets of the configuration file.
        self._masker = Masker(entry.list_constants(secrets_only=True))
        self._connection_task: asyncio.Task[None] | None = None
        self._handshake_task: asyncio.Task[Json] | None = None
        self._response_timer: asyncio.TimerHandle | None = None
        self._flood_window_end = 0.0
        self._undelivered_count = self._undelivered_bytes = 0
        self.identity = identity
        self.relay = Relay(settings.mcp_runner_max_message_bytes)
        self.is_stopped = False
        self.failure: RunnerError | None = None
        self.has_timed_out = False
        self.is_stateless = False

    async def run(self, home_root: Path, predecessor: asyncio.Task[None] | None) -> None:
        """Run until stopped. Start after `predecessor`, the task of an evicted instance, ends."""
        if predecessor:
            await asyncio.wait([predecessor])
        if self.is_stopped:
            return
        self._start_response_timer()
        home_directory = None
        try:
            home_directory = self._create_home_directory(home_root)
            self._connection_task = asyncio.current_task()
            await self._run_transport(home_directory)
        except RunnerError as error:
            self._handle_transport_failure(error)
        except Exception as error:
            reason = f"failed in the runner ({type(error).__name__})"
            self._handle_transport_failure(RunnerError(reason))
            raise
        finally:
            if home_directory and self.identity.values:
                await asyncio.to_thread(shutil.rmtree, home_directory, ignore_errors=True)

    def stop(self, reason: str) -> None:
        if self.is_stopped:
            return
        self.is_stopped = True
        self._cancel_response_timer()
        self.relay.close(RunnerError(f"Server {self._entry.name} {reason}."))
        if self._connection_task:
            self._connection_task.cancel()
        self._on_stop(self)

    async def initialize(self, request: Json) -> Json:
        """Return the response to the `initialize` `request`. The server receives only the first."""
        if self._handshake_task is None:
            self._handshake_task = self._tasks.spawn(
                self._complete_handshake(self.relay.send_request(request))
            )
        return await asyncio.shield(self._handshake_task) | {"id": request["id"]}

    async def discover(self, request: Json) -> Json | None:
        """Return the response to the `server/discover` `request`, or None if it is ignored."""
        response_count = self.relay.response_count
        pending = self.relay.send_request(request)
        # A response to the ping distinguishes a server that ignores the method from a slow start.
        self.relay.send_untracked_request("ping", {})
        self.check_liveness()
        response_task = self._tasks.spawn(_wait_for_response(pending))
        while not response_task.done():
            had_responded = self.relay.response_count > response_count
            await asyncio.wait([response_task], timeout=_DISCOVERY_GRACE_SECONDS)
            if had_responded and not self.is_stateless:
                self.relay.cancel_request(pending)
                break
        return await response_task

    def check_liveness(self) -> None:
        """Kill the server unless it responds to any request within the response timeout."""
        if self._response_timer is None and not self.is_stopped:
            self._start_response_timer()
            # In the stateless revision the response is an error, which is sufficient.
            self.relay.send_untracked_request("ping", {})

    async def _complete_handshake(self, pending: PendingRequest) -> Json:
        response = await _wait_for_response(pending) or {}
        if get_object(response, "result"):
            self.relay.outbox.put_message(build_notification("notifications/initialized", {}))
        else:
            self._fail("rejected the initialize request")
        return response

    def _create_home_directory(self, home_root: Path) -> Path:
        if self.identity.values:
            return Path(tempfile.mkdtemp(dir=home_root))
        # These are bounded by the configuration file, so package caches may outlive a process.
        name = f"{self._entry.name}/{self.identity.organization}"
        directory = home_root / hashlib.sha256(name.encode()).hexdigest()[:16]
        directory.mkdir(exist_ok=True)
        return directory

    async def _run_transport(self, home_directory: Path) -> None:
        entry, outbox = self._entry, self.relay.outbox
        rendered = entry.render_templates(self.identity.values)
        max_bytes = self._settings.mcp_runner_max_message_bytes
        on_message = self._handle_message
        if isinstance(entry.target, SseTarget):
            timeout = self._settings.mcp_runner_response_timeout_seconds
            await run_sse_connection(entry.target, rendered, outbox, on_message, max_bytes, timeout)
            return
        secrets = *(self.identity.values or ()), *entry.list_constants(secrets_only=False)
        stderr_log = StderrLog(entry.name, secrets)
        await run_stdio_server(
            entry.target,
            rendered,
            home_directory,
            outbox,
            on_message,
            self._handle_transport_failure,
            stderr_log,
            max_bytes,
        )

    def _handle_message(self, data: bytes) -> None:
        if message := parse_message(data):
            if "method" not in message:
                self._cancel_response_timer()
                self.is_stateless |= "resultType" in get_object(message, "result")
            for key in message.keys() & {"result", "error", "params"}:
                message[key] = self._masker.mask_json(message[key])
            if self.relay.route_server_message(message):
                return
        if (now := time.monotonic()) >= self._flood_window_end:
            self._flood_window_end = now + _FLOOD_WINDOW_SECONDS
            self._undelivered_count = self._undelivered_bytes = 0
        self._undelivered_count += 1
        self._undelivered_bytes += len(data)
        if (
            self._undelivered_count > _MAX_UNDELIVERED_MESSAGES
            or self._undelivered_bytes > _MAX_UNDELIVERED_BYTES
        ):
            raise RunnerError(
                f"wrote more than {_MAX_UNDELIVERED_MESSAGES} lines or {_MAX_UNDELIVERED_BYTES} "
                f"bytes of invalid or undeliverable output in {_FLOOD_WINDOW_SECONDS} s"
            )

    def _start_response_timer(self) -> None:
        timeout = self._settings.mcp_runner_response_timeout_seconds
        self._response_timer = asyncio.get_running_loop().call_later(timeout, self._handle_timeout)

    def _cancel_response_timer(self) -> None:
        if self._response_timer:
            self._response_timer.cancel()
            self._response_timer = None

    def _handle_timeout(self) -> None:
        self.has_timed_out = True
        self._fail(
            f"did not respond within {self._settings.mcp_runner_response_timeout_seconds:g} s "
            "(SIDELANE_MCP_RUNNER_RESPONSE_TIMEOUT_SECONDS)"
        )

    def _handle_transport_failure(self, error: RunnerError) -> None:
        # The transport is already closing, and a cancellation would interrupt its cleanup.
        self._connection_task = None
        self._fail(error.message)

    def _fail(self, reason: str) -> None:
        if not self.is_stopped:
            log.warning("server %s %s", self._entry.name, reason)
            self.failure = RunnerError(f"Server {self._entry.name} {reason}.")
            self.stop(reason)


async def _wait_for_response(request: PendingRequest) -> Json | None:
    while await request.stream.get_message():
        pass
    return request.stream.final_message
