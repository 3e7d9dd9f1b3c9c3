"""This replica's upstream notification streams, shared by the client streams that need them."""

import asyncio
import hashlib
import random
import secrets
from collections.abc import Callable, Hashable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace

from pydantic_core import to_json

from sidelane_contracts.base import Empty
from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolCall
from sidelane_contracts.mcp_subscriptions import (
    OPEN_FEED,
    FeedMessage,
    WatchEvent,
    WatchId,
    build_start_watch_subject,
    build_stop_watch_subject,
)
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_core.single_flight import SingleFlight
from sidelane_gateway.gateway import Gateway
from sidelane_protocols.mcp.content_methods import Json
from sidelane_protocols.mcp.subscriptions import (
    LISTEN,
    NOTIFICATION_BY_FIELD,
    RESOURCE_UPDATED,
    TOOLS_FIELD,
    URIS_FIELD,
)
from sidelane_runtime.records import Record
from sidelane_tools.mcp_methods import build_method_tool
from sidelane_validation.auth import TokenExchangeAuth
from sidelane_validation.mcp.server import McpServer

_FEED_TIMEOUT_SECONDS = 30 * 24 * 3600
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 1, 60

# Receives the server's name, a notification's method and its upstream URI.
type Listener = Callable[[str, str, str | None], None]


@dataclass(frozen=True, repr=False)
class WatchSpec:
    server: Record[McpServer]
    caller: Caller
    variables: Variables
    notifications: Json
    delay_seconds: float = 0
    features: tuple[str, ...] = ()
    """The client features of the caller's upstream session."""

    def compute_key(self) -> Hashable:
        """Equal keys share a watch. A tool list is read without any caller's values."""
        server = self.server.id, self.server.version
        if TOOLS_FIELD in self.notifications:
            return server
        values = (
            self.variables.compute_fingerprint(self.caller.principal),
            self.variables.secret_names,
        )
        # A watch reconnects with the token of its first stream, which may expire before the others.
        is_exchanged = isinstance(self.server.spec.auth, TokenExchangeAuth)
        token = self.caller.subject_token if is_exchanged else None
        token_hash = hashlib.sha256(token.reveal().encode()).digest() if token else None
        return server, values, token_hash, to_json(self.notifications), self.features


@dataclass(eq=False, repr=False)
class Watch:
    spec: WatchSpec
    listeners: set[Listener] = field(default_factory=set)
    has_started: asyncio.Event = field(default_factory=asyncio.Event)
    """Set after the first attempt, when `accepted` or `error` has its outcome."""
    accepted: Json = field(default_factory=dict)
    error: ServiceError | None = None
    has_ended: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None

    def notify_listeners(self, method: str, uri: str | None) -> None:
        for listener in self.listeners:
            listener(self.spec.server.name, method, uri)


class WatchPool:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._watches: dict[Hashable, Watch] = {}
        self._open_watches: dict[str, Watch] = {}
        self._feed: FeedMessage | None = None
        self._feed_opening = SingleFlight[FeedMessage]()

    def acquire_watch(self, key: Hashable, spec: WatchSpec, listener: Listener) -> Watch:
        if (watch := self._watches.get(key)) is None:
            watch = self._watches[key] = Watch(spec)
            watch.task = self._gateway.runtime.tasks.spawn(self._maintain_watch(watch))
        watch.listeners.add(listener)
        return watch

    def release_watch(self, key: Hashable, listener: Listener) -> None:
        watch = self._watches[key]
        watch.listeners.discard(listener)
        if not watch.listeners and watch.task:
            del self._watches[key]
            watch.task.cancel()

    async def _maintain_watch(self, watch: Watch) -> None:
        if TOOLS_FIELD in watch.spec.notifications:
            watch.has_started.set()
            await asyncio.sleep(watch.spec.delay_seconds)
        loop, retry_seconds = asyncio.get_running_loop(), _FIRST_RETRY_SECONDS
        while True:
            started_at = loop.time()
            try:
                await self._run_watch(watch)
                if not watch.accepted:
                    return
            except ServiceError as error:
                watch.error = error
                if error.code in ("variable_missing", "invalid_variable"):
                    return
            finally:
                watch.has_started.set()
            if loop.time() - started_at > _MAX_RETRY_SECONDS:
                retry_seconds = _FIRST_RETRY_SECONDS
            await asyncio.sleep(retry_seconds * random.uniform(0.5, 1))
            retry_seconds = min(2 * retry_seconds, _MAX_RETRY_SECONDS)

    async def _run_watch(self, watch: Watch) -> None:
        """Open the upstream stream, and return when it ends."""
        feed, runtime = await self._get_feed(), self._gateway.runtime
        watch_id = WatchId(feed=feed.feed, watch=secrets.token_hex(12))
        self._open_watches[watch_id.watch] = watch
        watch.has_ended.clear()
        try:
            watch.accepted = await self._start_watch(watch.spec, feed.replica, watch_id)
            watch.error = None
            if watch.has_started.is_set():
                _report_possible_changes(watch)
            watch.has_started.set()
            if watch.accepted:
                await watch.has_ended.wait()
        finally:
            del self._open_watches[watch_id.watch]
            if not watch.has_ended.is_set():
                runtime.tasks.spawn(self._stop_watch(feed.replica, watch_id))

    async def _start_watch(self, spec: WatchSpec, replica: str, watch_id: WatchId) -> Json:
        subject = build_start_watch_subject(replica)
        tool = replace(build_method_tool(spec.server, LISTEN), executor=subject)
        arguments = watch_id.model_dump() | {
            "notifications": spec.notifications,
            "features": spec.features,
        }
        if TOOLS_FIELD in spec.notifications:
            assert tool.ref
            call = ToolCall(
                caller=spec.caller.model_copy(update={"subject_token": None}),
                tool=tool.name,
                ref=tool.ref,
                arguments=arguments,
                variables=Variables(),
            )
            result = await self._gateway.runtime.bus.request(subject, call, tool.timeout + 1)
        else:
            # The policy was applied to each field of the filter.
            result = await self._gateway.tools.invoke_tool(
                spec.caller, tool, arguments, spec.variables, declared=True
            )
        if result.is_error:
            raise ServiceError("upstream_failed", result.get_text())
        accepted: Json = result.get_value()
        if indexes := accepted.get(URIS_FIELD):
            uris = spec.notifications[URIS_FIELD]
            accepted[URIS_FIELD] = [uri for index, uri in enumerate(uris) if index in indexes]
        return accepted

    async def _stop_watch(self, replica: str, watch_id: WatchId) -> None:
        # If the proxy is unreachable, the feed ends, and its watches with it.
        with suppress(ServiceError):
            await self._gateway.runtime.bus.request(build_stop_watch_subject(replica), watch_id)

    async def _get_feed(self) -> FeedMessage:
        return self._feed or await self._feed_opening.run(None, self._open_feed)

    async def _open_feed(self) -> FeedMessage:
        has_opened_or_failed = asyncio.Event()
        self._gateway.runtime.tasks.spawn(self._read_feed(has_opened_or_failed))
        await has_opened_or_failed.wait()
        if self._feed is None:
            raise ServiceError("unavailable", "The mcp-proxy service is not running.")
        return self._feed

    async def _read_feed(self, has_opened_or_failed: asyncio.Event) -> None:
        messages = self._gateway.runtime.bus.stream(OPEN_FEED, Empty(), _FEED_TIMEOUT_SECONDS)
        try:
            with suppress(ServiceError):
                async with aclosing(messages):
                    async for message in messages:
                        self._feed = self._feed or message
                        has_opened_or_failed.set()
                        for event in message.events:
                            self._dispatch_event(event)
                        # Lets client streams drain their queues during a burst.
                        await asyncio.sleep(0)
        finally:
            self._feed = None
            has_opened_or_failed.set()
            for watch in self._open_watches.values():
                watch.has_ended.set()

    def _dispatch_event(self, event: WatchEvent) -> None:
        if (watch := self._open_watches.get(event.watch)) is None:
            return
        if event.method is None:
            watch.has_ended.set()
            return
        masker = self._gateway.tools.build_masker(watch.spec.caller.org, watch.spec.variables)
        watch.notify_listeners(event.method, event.uri and masker.mask_text(event.uri))


def _report_possible_changes(watch: Watch) -> None:
    """Report everything in the filter as changed, since events were lost while it was closed."""
    for name, method in NOTIFICATION_BY_FIELD.items():
        if name != TOOLS_FIELD and name in watch.accepted:
            watch.notify_listeners(method, None)
    for uri in watch.accepted.get(URIS_FIELD, ()):
        watch.notify_listeners(RESOURCE_UPDATED, uri)
