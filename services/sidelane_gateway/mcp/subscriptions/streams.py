"""A client's notification stream: its filters, its upstream watches and its pending events."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_gateway.http.context import HttpContext
from sidelane_gateway.identity import Identity
from sidelane_gateway.mcp.session_ids import parse_session_features
from sidelane_gateway.mcp.subscriptions.watches import Watch, WatchPool, WatchSpec
from sidelane_protocols.mcp.content_methods import READ_RESOURCE, Json
from sidelane_protocols.mcp.namespace import ServerNamespace
from sidelane_protocols.mcp.subscriptions import CAPABILITY_BY_FIELD, TOOLS_FIELD, URIS_FIELD
from sidelane_protocols.mcp.tasks import TASK_NOTIFICATION
from sidelane_runtime.records import Record
from sidelane_tools.mcp_methods import format_method_name
from sidelane_tools.toolsets import ToolsetExpansion, expand_toolset
from sidelane_validation.mcp.server import McpServer
from sidelane_validation.toolset import Toolset

MAX_URIS = 100
_MAX_PENDING_EVENTS = 512
# Every handshake-revision client opens a GET stream, even for one call, so its watch is deferred.
_GET_TOOL_WATCH_DELAY_SECONDS = 2


@dataclass(frozen=True, repr=False)
class Subscription:
    notifications: Json
    """A filter of `subscriptions/listen`, with URIs as the client sees them."""
    raw_variables: object = None


class ClientStream:
    def __init__(
        self, context: HttpContext, identity: Identity, toolset: Record[Toolset], pool: WatchPool
    ) -> None:
        self.context = context
        self.identity = identity
        self.toolset = toolset
        self.features = parse_session_features(context.headers)
        self.subscriptions: Sequence[Subscription] = ()
        self.watches: dict[Hashable, Watch] = {}
        self.wakeup = asyncio.Event()
        self.is_outdated = self.is_ended = False
        self.describe_task: Callable[[str], Awaitable[Json | None]] | None = None
        self._pool = pool
        # A dict is an ordered set: repeated notifications of one change are sent once.
        self._pending_events: dict[tuple[str, str | None], None] = {}

    @property
    def namespace(self) -> ServerNamespace:
        return ServerNamespace(self.toolset.spec.servers)

    @property
    def includes_tools(self) -> bool:
        return any(TOOLS_FIELD in entry.notifications for entry in self.subscriptions)

    def mark_outdated(self) -> None:
        self.is_outdated = True
        self.wakeup.set()

    def end(self) -> None:
        self.is_ended = True
        self.wakeup.set()

    def add_event(self, method: str, target: str | None = None) -> None:
        """`target` is the URI or the task id that the notification is about."""
        if len(self._pending_events) >= _MAX_PENDING_EVENTS:
            self.end()
        else:
            self._pending_events[method, target] = None
            self.wakeup.set()

    def take_events(self) -> list[tuple[str, str | None]]:
        events, self._pending_events = list(self._pending_events), {}
        return events

    async def build_params(self, method: str, target: str | None) -> Json | None:
        """Return the params of an event's notification, or None if it must not be sent."""
        if method == TASK_NOTIFICATION and target and self.describe_task:
            return await self.describe_task(target)
        return {"uri": target} if target else {}

    def get_expansion(self) -> ToolsetExpansion:
        return expand_toolset(self.context.gateway.tools.catalog, self.toolset)

    async def reauthenticate(self) -> None:
        """Check the request's credential again, without counting against its rate limit."""
        identity = await self.context.identify_caller(self.identity.caller.entrance)
        caller, registry = identity.caller, self.context.gateway.runtime.registry
        caller.require_scope("call")
        toolset = registry.get_record(Toolset, caller.org, self.toolset.id)
        if toolset is None:
            raise ServiceError("not_found", "The toolset was deleted.")
        self.is_outdated |= not caller.has_same_permissions(self.identity.caller)
        self.identity, self.toolset = identity, toolset

    async def update_watches(self) -> None:
        """Acquire the watches that the current policy, toolset and subscriptions require."""
        subscriptions = self.subscriptions
        specs = list(self._list_tool_specs()) if self.includes_tools else []
        for subscription in subscriptions:
            variables = await self.context.gateway.resolve_variables(
                self.identity, subscription.raw_variables
            )
            specs += self._list_content_specs(subscription.notifications, variables)
        if self.is_ended or subscriptions is not self.subscriptions:
            return
        previous = self.watches
        self.watches = {}
        for spec in specs:
            key = spec.compute_key()
            self.watches[key] = self._pool.acquire_watch(key, spec, self._handle_notification)
        for key in previous.keys() - self.watches.keys():
            self._pool.release_watch(key, self._handle_notification)

    async def wait_for_watches(self) -> None:
        for watch in list(self.watches.values()):
            await watch.has_started.wait()

    def release_watches(self) -> None:
        while self.watches:
            self._pool.release_watch(self.watches.popitem()[0], self._handle_notification)

    def _handle_notification(self, server: str, method: str, uri: str | None) -> None:
        self.add_event(method, uri and self.namespace.expose_uri(server, uri))

    def _list_tool_specs(self) -> Iterator[WatchSpec]:
        caller, expansion = self.identity.caller, self.get_expansion()
        server_ids = expansion.snapshot.get_or_compute(
            (ClientStream, self.toolset.id, self.toolset.version, caller.tools),
            lambda: _find_tool_servers(expansion, caller),
        )
        delay_seconds = (
            _GET_TOOL_WATCH_DELAY_SECONDS if self.context.scope["method"] == "GET" else 0
        )
        for server_id in server_ids:
            if server := expansion.snapshot.registry.get_record(McpServer, caller.org, server_id):
                yield WatchSpec(server, caller, Variables(), {TOOLS_FIELD: True}, delay_seconds)

    def _list_content_specs(self, requested: Json, variables: Variables) -> Iterator[WatchSpec]:
        caller, namespace = self.identity.caller, self.namespace
        targets = [namespace.resolve_uri(uri) for uri in requested.get(URIS_FIELD, ())]
        for name in namespace.servers:
            notifications: Json = {
                field: True
                for field, capability in CAPABILITY_BY_FIELD.items()
                if field in requested
                and field != TOOLS_FIELD
                and caller.can_call_tool(format_method_name(name, f"{capability}/list"))
            }
            uris = sorted({target[1] for target in targets if target and target[0] == name})
            if uris and caller.can_call_tool(format_method_name(name, READ_RESOURCE)):
                notifications[URIS_FIELD] = uris
            server = self.context.gateway.runtime.registry.get_by_name(McpServer, caller.org, name)
            if server and notifications:
                yield WatchSpec(server, caller, variables, notifications, features=self.features)


def _find_tool_servers(expansion: ToolsetExpansion, caller: Caller) -> set[str]:
    tools = expansion.get_permitted_tools(caller).values()
    return {tool.ref.id for tool in tools if tool.kind == "mcp" and tool.ref}
