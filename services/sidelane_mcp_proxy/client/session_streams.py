"""Shares the GET stream of a caller's session among its watches, since a session has only one.

A server may report a change only to the session whose tool call caused it.
"""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from sidelane_egress import EgressError
from sidelane_mcp_proxy.client.mcp_client import McpClient
from sidelane_mcp_proxy.client.messages import Endpoint, Json, McpChannel, UpstreamError
from sidelane_mcp_proxy.client.subscriptions import (
    MAX_STREAM_SECONDS,
    select_supported,
    send_subscription,
)
from sidelane_mcp_proxy.transports.streamable_http import (
    StreamableHttpTransport,
    build_jsonrpc_request,
)
from sidelane_protocols.mcp.subscriptions import SUBSCRIBE, UNSUBSCRIBE, URIS_FIELD
from sidelane_runtime.tasks import BackgroundTasks

# A changed filter replaces its watch. A server would reject a new GET as a conflict until it has
# noticed that the previous one was closed.
_CLOSE_DELAY_SECONDS = 2
_EXPIRED_SESSION_STATUSES = (400, 404)


@dataclass(eq=False, slots=True, repr=False)
class _Listener:
    endpoint: Endpoint
    uris: list[str]


@dataclass(eq=False, repr=False)
class _SharedStream:
    transport: StreamableHttpTransport
    channel: McpChannel
    listeners: set[_Listener] = field(default_factory=set)
    subscribed_uris: set[str] = field(default_factory=set)
    subscription_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    has_opened_or_failed: asyncio.Event = field(default_factory=asyncio.Event)
    has_ended: asyncio.Event = field(default_factory=asyncio.Event)
    error: UpstreamError | EgressError | None = None
    is_supported: bool = True
    task: asyncio.Task[None] | None = None

    async def dispatch_message(self, message: Json) -> None:
        if "id" not in message:
            for listener in list(self.listeners):
                if on_message := listener.endpoint.options.on_message:
                    await on_message(message)

    async def subscribe_uris(self, listener: _Listener) -> None:
        async with self.subscription_lock:
            for uri in listener.uris:
                if uri not in self.subscribed_uris:
                    await self._send_request(listener.endpoint, SUBSCRIBE, uri)
                    self.subscribed_uris.add(uri)

    async def unsubscribe_unused_uris(self, listener: _Listener) -> None:
        async with self.subscription_lock:
            used_uris = {uri for other in self.listeners for uri in other.uris}
            for uri in self.subscribed_uris.intersection(listener.uris) - used_uris:
                self.subscribed_uris.remove(uri)
                with suppress(UpstreamError, EgressError):
                    await self._send_request(listener.endpoint, UNSUBSCRIBE, uri)

    async def _send_request(self, endpoint: Endpoint, method: str, uri: str) -> None:
        await send_subscription(self.transport, endpoint, self.channel, method, uri)


class SessionStreams:
    def __init__(self, client: McpClient, tasks: BackgroundTasks) -> None:
        self._client = client
        self._tasks = tasks
        self._streams: dict[McpChannel, _SharedStream] = {}

    async def read_notifications(
        self,
        transport: StreamableHttpTransport,
        endpoint: Endpoint,
        owner: Hashable,
        requested: Json,
        on_ready: Callable[[Json], None],
    ) -> bool:
        """Like `subscriptions.read_notifications`, in the session of `owner`.

        Return False, having done nothing, if the server has no sessions.
        """
        with self._client.acquire_session(endpoint, owner) as session:
            is_reused = session.channel is not None
            while True:
                channel = await self._client.open_channel(session, endpoint)
                if channel.session_id is None:
                    return False
                if not (supported := select_supported(requested, channel.server_capabilities)):
                    on_ready({})
                    return True
                stream = self._get_or_open_stream(transport, endpoint, owner, channel)
                try:
                    await self._listen(stream, endpoint, supported, on_ready)
                except UpstreamError as error:
                    if error is not stream.error or error.status not in _EXPIRED_SESSION_STATUSES:
                        raise
                    # A new session may be rejected for another reason, and calls still use it.
                    if not is_reused or not await self._is_expired(transport, endpoint, channel):
                        raise
                    is_reused = False
                    if session.channel is channel:
                        session.channel = None
                else:
                    return True

    @staticmethod
    async def _is_expired(
        transport: StreamableHttpTransport, endpoint: Endpoint, channel: McpChannel
    ) -> bool:
        response = await transport.send_request(
            endpoint, channel, build_jsonrpc_request("ping", {})
        )
        return response.is_session_rejected or response.reports_expired_session

    async def _listen(
        self,
        stream: _SharedStream,
        endpoint: Endpoint,
        supported: Json,
        on_ready: Callable[[Json], None],
    ) -> None:
        listener = _Listener(endpoint, supported.get(URIS_FIELD, []))
        stream.listeners.add(listener)
        try:
            await stream.has_opened_or_failed.wait()
            if not stream.is_supported:
                on_ready({})
            elif not stream.has_ended.is_set():
                await stream.subscribe_uris(listener)
                on_ready(supported)
                await stream.has_ended.wait()
            if stream.error:
                raise stream.error
        finally:
            stream.listeners.remove(listener)
            if not stream.has_ended.is_set():
                self._tasks.spawn(self._release_listener(stream, listener))

    def _get_or_open_stream(
        self,
        transport: StreamableHttpTransport,
        endpoint: Endpoint,
        owner: Hashable,
        channel: McpChannel,
    ) -> _SharedStream:
        if (stream := self._streams.get(channel)) is None:
            stream = self._streams[channel] = _SharedStream(transport, channel)
            stream.task = self._tasks.spawn(self._read_stream(stream, endpoint, owner))
        return stream

    async def _read_stream(
        self, stream: _SharedStream, endpoint: Endpoint, owner: Hashable
    ) -> None:
        async def set_open() -> None:
            stream.has_opened_or_failed.set()

        options = replace(endpoint.options, on_message=stream.dispatch_message)
        stream_endpoint = replace(endpoint, timeout=MAX_STREAM_SECONDS, options=options)
        try:
            with self._client.acquire_session(endpoint, owner):
                stream.is_supported = await stream.transport.read_session_stream(
                    stream_endpoint, stream.channel, set_open
                )
        except (UpstreamError, EgressError) as error:
            stream.error = error
        finally:
            self._remove_stream(stream)
            stream.has_ended.set()
            stream.has_opened_or_failed.set()

    async def _release_listener(self, stream: _SharedStream, listener: _Listener) -> None:
        await asyncio.sleep(_CLOSE_DELAY_SECONDS)
        if not stream.has_ended.is_set():
            await stream.unsubscribe_unused_uris(listener)
        # Another release may still be unsubscribing, and needs the session.
        async with stream.subscription_lock:
            if not stream.listeners and stream.task:
                self._remove_stream(stream)
                stream.task.cancel()

    def _remove_stream(self, stream: _SharedStream) -> None:
        if self._streams.get(stream.channel) is stream:
            del self._streams[stream.channel]
