"""This replica's client streams. A registry change or one shared timer wakes them."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pydantic import Field

from sidelane_core.errors import ServiceError
from sidelane_core.single_flight import LazyValue
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.context import HttpContext
from sidelane_gateway.identity import Identity
from sidelane_gateway.mcp.response import McpResponse
from sidelane_gateway.mcp.subscriptions.streams import ClientStream
from sidelane_gateway.mcp.subscriptions.watches import WatchPool
from sidelane_gateway.mcp.toolsets import ToolsetServer
from sidelane_protocols.mcp.content_methods import Json
from sidelane_protocols.mcp.subscriptions import NOTIFICATION_BY_FIELD, TOOLS_FIELD
from sidelane_runtime.records import Record
from sidelane_runtime.settings import EnvironmentSettings, load_settings
from sidelane_validation.identity import Key
from sidelane_validation.toolset import Toolset

# Shorter than the idle timeout of common load balancers.
_KEEPALIVE_SECONDS = 25
_SEND_TIMEOUT_SECONDS = 30


class McpStreamSettings(EnvironmentSettings):
    mcp_max_streams: int = Field(
        10_000, gt=0, description="MCP notification streams that one gateway keeps open."
    )
    mcp_max_streams_per_key: int = Field(
        2500, gt=0, description="MCP notification streams of one key on one gateway."
    )


class StreamHub:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._settings = load_settings(McpStreamSettings)
        self._pool = WatchPool(gateway)
        self._streams: set[ClientStream] = set()
        self._streams_by_key: dict[str, set[ClientStream]] = {}
        self._changed_orgs: set[str] = set()
        self._tool_digests: dict[str, dict[Hashable, LazyValue[bytes]]] = {}
        # By `Caller.principal`, so that one end user cannot use up the limit of the others.
        self._stream_counts = Counter[str]()
        self._is_stopping = False

    def start(self) -> None:
        runtime = self._gateway.runtime
        runtime.registry.add_change_listener(self._handle_record_change)
        runtime.tasks.spawn_periodic(_KEEPALIVE_SECONDS, self._wake_streams)
        runtime.before_stop.append(self._end_streams)

    @contextmanager
    def open_stream(
        self, context: HttpContext, identity: Identity, toolset: Record[Toolset]
    ) -> Iterator[ClientStream]:
        key_id, principal = identity.caller.key, identity.caller.principal
        self._check_capacity(principal)
        stream = ClientStream(context, identity, toolset, self._pool)
        self._streams.add(stream)
        self._stream_counts[principal] += 1
        self._streams_by_key.setdefault(key_id, set()).add(stream)
        try:
            yield stream
        finally:
            stream.release_watches()
            self._streams.remove(stream)
            self._stream_counts[principal] -= 1
            if not self._stream_counts[principal]:
                del self._stream_counts[principal]
            self._streams_by_key[key_id].remove(stream)
            if not self._streams_by_key[key_id]:
                del self._streams_by_key[key_id]

    async def serve_stream(
        self,
        stream: ClientStream,
        response: McpResponse,
        start_response: Callable[[], Awaitable[None]],
        extra_params: Json,
    ) -> None:
        """Call `start_response`, then send notifications until `stream` ends."""
        digest = await self._get_tool_digest(stream)
        await start_response()
        exclusion = self._gateway.admission.exclude_request(
            stream.identity.caller.org, is_from_reserve=stream.context.reserve_org is not None
        )
        with exclusion, suppress(ServiceError, TimeoutError):
            while await stream.wakeup.wait() and not stream.is_ended:
                stream.wakeup.clear()
                await stream.reauthenticate()
                if stream.is_outdated:
                    stream.is_outdated = False
                    await stream.update_watches()
                    previous_digest, digest = digest, await self._get_tool_digest(stream)
                    if digest != previous_digest:
                        stream.add_event(NOTIFICATION_BY_FIELD[TOOLS_FIELD])
                async with asyncio.timeout(_SEND_TIMEOUT_SECONDS):
                    if not (events := stream.take_events()):
                        await response.send_keepalive()
                    for method, target in events:
                        if (params := await stream.build_params(method, target)) is not None:
                            await response.send_notification(method, extra_params | params)

    def _check_capacity(self, principal: str) -> None:
        if self._is_stopping:
            raise ServiceError("unavailable", "The gateway is stopping.", retry_after=1)
        if len(self._streams) >= self._settings.mcp_max_streams:
            message = "The gateway has too many notification streams (SIDELANE_MCP_MAX_STREAMS)."
            raise ServiceError("overloaded", message, retry_after=5)
        if self._stream_counts[principal] >= self._settings.mcp_max_streams_per_key:
            message = "The key has too many streams (SIDELANE_MCP_MAX_STREAMS_PER_KEY)."
            raise ServiceError("rate_limited", message, retry_after=5)

    async def _get_tool_digest(self, stream: ClientStream) -> bytes:
        """Hash the key's tool list, once for all its streams of one toolset."""
        if not stream.includes_tools:
            return b""
        caller = stream.identity.caller
        server = ToolsetServer(self._gateway, stream.identity, stream.get_expansion())

        async def compute_digest() -> bytes:
            return hashlib.sha256((await server.list_tools()).stateless_json).digest()

        digests = self._tool_digests.setdefault(caller.org, {})
        cache_key = stream.toolset.id, caller.key, caller.tools
        return await digests.setdefault(cache_key, LazyValue(compute_digest)).get()

    def _handle_record_change(self, record: Record[Any]) -> None:
        if record.model is Key:
            for stream in self._streams_by_key.get(record.id, ()):
                stream.mark_outdated()
            return
        self._tool_digests.pop(record.org, None)
        if self._streams:
            # One pass over the streams for a whole batch of changes.
            if not self._changed_orgs:
                asyncio.get_running_loop().call_soon(self._mark_changed_orgs)
            self._changed_orgs.add(record.org)

    def _mark_changed_orgs(self) -> None:
        for stream in self._streams:
            if stream.toolset.org in self._changed_orgs:
                stream.mark_outdated()
        self._changed_orgs.clear()

    async def _wake_streams(self) -> None:
        self._tool_digests.clear()
        for index, stream in enumerate(list(self._streams)):
            stream.wakeup.set()
            if index % 50 == 49:
                # Lets calls run between batches of keepalives.
                await asyncio.sleep(0.01)

    async def _end_streams(self) -> None:
        self._is_stopping = True
        for stream in self._streams:
            stream.end()
