"""Keeps upstream notification streams open, and relays their events on each gateway's feed."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from sidelane_contracts.base import Empty
from sidelane_contracts.calls import ToolCall, ToolRef, ToolResult
from sidelane_contracts.mcp_subscriptions import (
    OPEN_FEED,
    FeedMessage,
    ForwardedWatchMessage,
    WatchEvent,
    WatchId,
    build_forward_watch_subject,
    build_start_watch_subject,
    build_stop_watch_subject,
)
from sidelane_core.errors import ServiceError
from sidelane_core.masking import Masker
from sidelane_egress import EgressError
from sidelane_mcp_proxy.client.messages import Endpoint, Json, RequestOptions, UpstreamError
from sidelane_mcp_proxy.client.subscriptions import MAX_STREAM_SECONDS, read_notifications
from sidelane_mcp_proxy.server_connection import ProxyContext, ServerConnection
from sidelane_mcp_proxy.server_manager import ServerManager
from sidelane_mcp_proxy.transports.streamable_http import StreamableHttpTransport
from sidelane_protocols.mcp.client_features import build_client_capabilities
from sidelane_protocols.mcp.subscriptions import (
    MAX_URI_CHARS,
    NOTIFICATION_BY_FIELD,
    RESOURCE_UPDATED,
    TOOLS_FIELD,
    URIS_FIELD,
)
from sidelane_runtime.records import Record
from sidelane_tools.results import build_failure_result
from sidelane_tools.runner_servers import is_runner_server
from sidelane_validation.oauth_client import OAuthClient, RevokedGrant

_MAX_WATCHES = 4096
# Streams to the runner count against the same per-origin limit as its tool calls.
_MAX_RUNNER_WATCHES = 256
_MAX_PENDING_EVENTS = 256
_MIN_REFRESH_INTERVAL_SECONDS = 0.5


@dataclass(eq=False, repr=False)
class _Watch:
    id: str
    feed: _Feed
    ref: ToolRef
    is_runner: bool
    grant: str | None = None
    tasks: list[asyncio.Task[None]] = field(default_factory=list)
    masker: Masker | None = None
    """None until the stream is established. Events remain pending until then."""
    pending: dict[tuple[str | None, str | None], None] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class _Feed:
    changed_watches: set[_Watch] = field(default_factory=set)
    has_events: asyncio.Event = field(default_factory=asyncio.Event)

    def add_watch(self, watch: _Watch) -> None:
        if watch.masker is not None:
            self.changed_watches.add(watch)
            self.has_events.set()

    def take_events(self) -> list[WatchEvent]:
        events = []
        for watch in self.changed_watches:
            for method, uri in watch.pending:
                masked_uri = watch.masker.mask_text(uri) if uri and watch.masker else uri
                events.append(WatchEvent(watch=watch.id, method=method, uri=masked_uri))
            watch.pending.clear()
        self.changed_watches.clear()
        self.has_events.clear()
        return events


class WatchManager:
    def __init__(
        self, proxy: ProxyContext, servers: ServerManager, transport: StreamableHttpTransport
    ) -> None:
        """`transport` is for streams alone, so that they cannot exhaust the limit of calls."""
        self._proxy = proxy
        self._servers = servers
        self._transport = transport
        self._replica = secrets.token_hex(8)
        self._feeds: dict[str, _Feed] = {}
        self._watches: dict[str, _Watch] = {}
        self._forwarded_feeds: set[_Feed] = set()
        self._is_stopping = False

    async def start(self) -> None:
        runtime = self._proxy.runtime
        runtime.registry.add_change_listener(self._end_outdated_watches)
        runtime.before_stop.append(self._end_feeds)
        bus = runtime.bus
        await bus.register_handler(build_start_watch_subject(self._replica), self._start_watch)
        await bus.register_handler(build_stop_watch_subject(self._replica), self._stop_watch)
        await bus.register_stream_handler(OPEN_FEED, self._serve_feed)
        subject = build_forward_watch_subject(self._servers.session_affinity.local_replica_id)
        await bus.register_stream_handler(subject, self._serve_forwarded_watch)

    async def _end_feeds(self) -> None:
        self._is_stopping = True
        for feed in (*self._feeds.values(), *self._forwarded_feeds):
            feed.has_events.set()

    async def _serve_feed(self, _: Empty) -> AsyncGenerator[FeedMessage]:
        feed_id = secrets.token_hex(8)
        feed = self._feeds[feed_id] = _Feed()
        try:
            while not self._is_stopping:
                yield FeedMessage(replica=self._replica, feed=feed_id, events=feed.take_events())
                await feed.has_events.wait()
        finally:
            del self._feeds[feed_id]
            for watch in [watch for watch in self._watches.values() if watch.feed is feed]:
                self._end_watch(watch)

    async def _start_watch(self, call: ToolCall) -> ToolResult:
        connection = await self._servers.get_connection(call.ref)
        if (feed := self._feeds.get(call.arguments["feed"])) is None:
            raise ServiceError("unavailable", "The notification feed has ended.", retry_after=1)
        watch = _Watch(call.arguments["watch"], feed, call.ref, is_runner_server(connection.record))
        is_shared = (
            TOOLS_FIELD in call.arguments["notifications"] or connection.client.is_sessionless
        )
        partition = None if is_shared else call.caller.partition
        for replica in self._servers.session_affinity.list_preferred_replicas(partition):
            if result := await self._forward_watch(watch, call, replica):
                return result
        return await self._start_local_watch(watch, connection, call)

    async def _forward_watch(
        self, watch: _Watch, call: ToolCall, replica: str
    ) -> ToolResult | None:
        """Run `watch` on `replica`, which owns its session. Return None if that has stopped."""
        subject, runtime = build_forward_watch_subject(replica), self._proxy.runtime
        ready: asyncio.Future[ToolResult | None] = asyncio.get_running_loop().create_future()

        async def relay_events() -> None:
            failure = None
            try:
                async with aclosing(
                    runtime.bus.stream(subject, call, MAX_STREAM_SECONDS)
                ) as stream:
                    async for message in stream:
                        if message.result is not None and not ready.done():
                            ready.set_result(ToolResult.from_wire(message.result.encode()))
                        for event in message.events:
                            if event.method:
                                self._add_event(watch, event.method, event.uri)
            except ServiceError as error:
                failure = None if error.code == "unavailable" else error
            finally:
                if ready.done():
                    self._end_watch(watch)
                else:
                    self._watches.pop(watch.id, None)
                    watch.tasks.clear()
                    watch.masker = None
                    if failure:
                        ready.set_exception(failure)
                    else:
                        ready.set_result(None)

        # The owner masks the events.
        watch.masker = Masker(())
        self._watches[watch.id] = watch
        watch.tasks.append(runtime.tasks.spawn(relay_events()))
        try:
            return await ready
        except asyncio.CancelledError:
            self._end_watch(watch)
            raise

    async def _serve_forwarded_watch(self, call: ToolCall) -> AsyncGenerator[ForwardedWatchMessage]:
        connection, feed = await self._servers.get_connection(call.ref), _Feed()
        watch = _Watch(secrets.token_hex(12), feed, call.ref, is_runner_server(connection.record))
        self._forwarded_feeds.add(feed)
        try:
            result = await self._start_local_watch(watch, connection, call)
            yield ForwardedWatchMessage(result=result.to_wire().decode())
            while watch.id in self._watches and not self._is_stopping:
                await feed.has_events.wait()
                yield ForwardedWatchMessage(events=feed.take_events())
        finally:
            self._forwarded_feeds.remove(feed)
            self._end_watch(watch)

    async def _start_local_watch(
        self, watch: _Watch, connection: ServerConnection, call: ToolCall
    ) -> ToolResult:
        if len(self._watches) >= _MAX_WATCHES or (
            watch.is_runner
            and sum(other.is_runner for other in self._watches.values()) >= _MAX_RUNNER_WATCHES
        ):
            message = "The MCP proxy has too many upstream notification streams."
            raise ServiceError("overloaded", message, retry_after=5)
        self._watches[watch.id] = watch
        accepted: Json = {}
        try:
            accepted = await self._open_stream(watch, connection, call)
        except UpstreamError as error:
            return build_failure_result(call.tool, error.code, error.message)
        finally:
            if not accepted:
                self._end_watch(watch)
        # The caller supplied every URI in the filter, but the pipeline would mask them.
        requested_uris = call.arguments["notifications"].get(URIS_FIELD, ())
        if uris := accepted.get(URIS_FIELD):
            indexes = [index for index, uri in enumerate(requested_uris) if uri in uris]
            accepted = accepted | {URIS_FIELD: indexes}
        return ToolResult.from_value(accepted)

    async def _open_stream(
        self, watch: _Watch, connection: ServerConnection, call: ToolCall
    ) -> Json:
        requested, tasks = call.arguments["notifications"], self._proxy.runtime.tasks
        methods = {NOTIFICATION_BY_FIELD.get(name, RESOURCE_UPDATED) for name in requested}
        transport = (
            self._proxy.get_transport(connection.record) if watch.is_runner else self._transport
        )
        is_list_outdated, is_background = asyncio.Event(), TOOLS_FIELD in requested

        async def handle_message(message: Json) -> None:
            method, uri = message["method"], message["params"].get("uri")
            if not isinstance(method, str) or method not in methods:
                return
            if TOOLS_FIELD in requested:
                is_list_outdated.set()
            elif method != RESOURCE_UPDATED:
                self._add_event(watch, method, None)
            elif isinstance(uri, str) and _is_subscribed(uri, requested[URIS_FIELD]):
                self._add_event(watch, method, uri)

        async def read_stream(endpoint: Endpoint, on_ready: Callable[[Json], None]) -> None:
            if not is_background and not connection.client.is_sessionless:
                # Calls with other capabilities have another session.
                capabilities = build_client_capabilities(call.arguments.get("features", ()))
                session_options = replace(endpoint.options, capabilities=capabilities)
                if await connection.session_streams.read_notifications(
                    transport,
                    replace(endpoint, options=session_options),
                    call.caller.partition or object(),
                    requested,
                    on_ready,
                ):
                    return
            await read_notifications(transport, endpoint, requested, on_ready)

        async def wait_until_ready(endpoint: Endpoint) -> Json:
            ready: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
            watch.grant = endpoint.grant
            reader = self._read_stream(watch, partial(read_stream, endpoint), ready)
            watch.tasks.append(tasks.spawn(reader))
            return await ready

        options = RequestOptions(on_message=handle_message)
        compiled = connection.record.spec.compiled
        headers = compiled.listing_headers if is_background else compiled.headers
        accepted, masker = await connection.run_authenticated(
            headers,
            call.variables,
            wait_until_ready,
            options,
            caller=None if is_background else call.caller,
            use_discovery_auth=is_background,
        )
        watch.masker = masker
        # The grant may have been revoked before `watch.grant` was set.
        is_revoked = watch.grant and self._proxy.runtime.registry.get_by_name(
            RevokedGrant, watch.ref.org, watch.grant
        )
        if is_revoked or watch.id not in self._watches:
            self._end_watch(watch)
        elif TOOLS_FIELD in accepted:
            # The list may have changed while no stream was open.
            is_list_outdated.set()
            watch.tasks.append(tasks.spawn(self._refresh_on_change(watch.ref, is_list_outdated)))
        if watch.pending:
            watch.feed.add_watch(watch)
        return accepted

    async def _read_stream(
        self,
        watch: _Watch,
        read_stream: Callable[[Callable[[Json], None]], Awaitable[None]],
        ready: asyncio.Future[Json],
    ) -> None:
        def set_ready(accepted: Json) -> None:
            if not ready.done():
                ready.set_result(accepted)

        failure: Exception = UpstreamError("closed its notification stream.", "connection_lost")
        try:
            await read_stream(set_ready)
        except (UpstreamError, EgressError) as error:
            failure = error
        finally:
            if ready.done():
                self._end_watch(watch)
            else:
                ready.set_exception(failure)

    async def _refresh_on_change(self, ref: ToolRef, is_list_outdated: asyncio.Event) -> None:
        while await is_list_outdated.wait():
            is_list_outdated.clear()
            # The periodic refresh retries after a failure.
            with suppress(ServiceError):
                await self._servers.refresh_tool_list(ref)
            await asyncio.sleep(_MIN_REFRESH_INTERVAL_SECONDS)

    def _add_event(self, watch: _Watch, method: str, uri: str | None) -> None:
        if len(watch.pending) >= _MAX_PENDING_EVENTS:
            # The gateway reopens the watch, and reports everything in its filter as changed.
            self._end_watch(watch)
        else:
            watch.pending[method, uri] = None
            watch.feed.add_watch(watch)

    async def _stop_watch(self, request: WatchId) -> Empty:
        if watch := self._watches.get(request.watch):
            self._end_watch(watch)
        return Empty()

    def _end_outdated_watches(self, record: Record[Any]) -> None:
        for watch in [watch for watch in self._watches.values() if _depends_on(watch, record)]:
            self._end_watch(watch)

    def _end_watch(self, watch: _Watch) -> None:
        while watch.tasks:
            if (task := watch.tasks.pop()) is not asyncio.current_task():
                task.cancel()
        if self._watches.pop(watch.id, None):
            watch.pending[None, None] = None
            watch.feed.add_watch(watch)


def _depends_on(watch: _Watch, record: Record[Any]) -> bool:
    """Return True if a change of `record` may invalidate the server or the token of `watch`."""
    if record.model is RevokedGrant:
        return watch.grant == record.name
    if record.model is OAuthClient:
        return watch.grant is not None and watch.ref.org == record.org
    return watch.ref.id == record.id


def _is_subscribed(uri: str, subscribed_uris: list[str]) -> bool:
    """Accept a subscribed URI or a sub-resource. A server may send all updates to every session."""
    return len(uri) <= MAX_URI_CHARS and any(
        uri == parent or uri.startswith((f"{parent.rstrip('/')}/", f"{parent}?", f"{parent}#"))
        for parent in subscribed_uris
    )
