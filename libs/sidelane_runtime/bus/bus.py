"""The NATS connection, with its RPC client, RPC server and broadcasts."""

import asyncio
import logging
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from sidelane_contracts.base import Message, Subject, Topic
from sidelane_core.memory_budget import MemoryBudget
from sidelane_runtime.bus.event_broadcast import EventBroadcaster
from sidelane_runtime.bus.jetstream_requests import JetStreamRequester
from sidelane_runtime.bus.local_rpc import LocalRpc
from sidelane_runtime.bus.nats_connection import NatsConnection
from sidelane_runtime.bus.rpc_client import RpcClient
from sidelane_runtime.bus.rpc_server import RpcServer
from sidelane_runtime.settings import Settings, StartupError
from sidelane_runtime.tasks import BackgroundTasks

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 15
_SWEEP_INTERVAL_SECONDS = 0.25


def get_inbox_prefix(name: str) -> str:
    """Return the inbox prefix of service `name`, to which its NATS user can be restricted.

    The restriction matters because replies contain variable values.
    """
    return f"_INBOX.{name}"


def build_connection_options(settings: Settings, name: str) -> dict[str, Any]:
    options: dict[str, Any] = {
        "name": f"sidelane-{name}",
        "inbox_prefix": get_inbox_prefix(name),
        "servers": [url.strip() for url in settings.nats_url.get_secret_value().split(",")],
        "max_reconnect_attempts": -1,
        "reconnect_time_wait": 0.25,
        # The client disconnects from a suspended server within seconds.
        "ping_interval": 1,
        "max_outstanding_pings": 4,
    }
    if settings.nats_ca_file:
        options["tls"] = ssl.create_default_context(cafile=settings.nats_ca_file)
    return options


class Bus:
    def __init__(self, nats: NatsConnection, name: str, settings: Settings) -> None:
        self.nats = nats
        budget = MemoryBudget(settings.max_in_flight_bytes)
        self._rpc_client = RpcClient(nats, budget, get_inbox_prefix(name))
        self._rpc_server = RpcServer(nats, budget, get_inbox_prefix(name), settings.max_in_flight)
        self._local_rpc = LocalRpc(self._rpc_server)
        self.event_broadcaster = EventBroadcaster(nats, get_inbox_prefix(name))
        self.jetstream = JetStreamRequester(nats, get_inbox_prefix(name))
        self.drain = self._rpc_server.drain_requests
        # The services whose handlers in this process are called directly.
        self.local_services: set[str] = set()

    @classmethod
    @asynccontextmanager
    async def connect(cls, settings: Settings, name: str) -> AsyncIterator[Self]:
        nats = await _connect_to_nats(settings, name)
        bus, tasks = cls(nats, name, settings), BackgroundTasks()
        try:
            for owner in (
                bus._rpc_client.channels,
                bus._rpc_server.channels,
                bus.event_broadcaster,
                bus.jetstream,
            ):
                await owner.inboxes.subscribe()
            tasks.spawn_periodic(_SWEEP_INTERVAL_SECONDS, bus._sweep_requests)
            yield bus
        finally:
            await tasks.close()
            with suppress(NatsError, OSError):
                await nats.close()

    def request[Request: Message, Reply: Message](
        self, subject: Subject[Request, Reply], request: Request, timeout: float = 10
    ) -> Coroutine[Any, Any, Reply]:
        """Send `request` and return the reply, or raise the handler's `ServiceError`.

        Cancelling the coroutine cancels the handler.
        """
        client = self._local_rpc if subject.name in self._local_rpc.handlers else self._rpc_client
        return client.send_request(subject, request, timeout)

    def stream[Request: Message, Reply: Message](
        self, subject: Subject[Request, Reply], request: Request, timeout: float
    ) -> AsyncGenerator[Reply]:
        """Yield the replies. Use `contextlib.aclosing`, so an early exit cancels the handler."""
        client = self._local_rpc if subject.name in self._local_rpc.handlers else self._rpc_client
        return client.stream_replies(subject, request, timeout)

    async def register_handler[Request: Message, Reply: Message](
        self, subject: Subject[Request, Reply], handler: Callable[[Request], Awaitable[Reply]]
    ) -> None:
        if subject.service in self.local_services:
            self._local_rpc.handlers[subject.name] = handler
        await self._rpc_server.register_handler(subject, handler)

    async def register_stream_handler[Request: Message, Reply: Message](
        self,
        subject: Subject[Request, Reply],
        handler: Callable[[Request], AsyncGenerator[Reply]],
    ) -> None:
        if subject.service in self.local_services:
            self._local_rpc.handlers[subject.name] = handler
        await self._rpc_server.register_stream_handler(subject, handler)

    async def flush(self) -> None:
        """Wait until the server has registered every subscription made so far."""
        # The first ping can overtake the client's buffered commands; the second cannot.
        await self.nats.flush()
        await self.nats.flush()

    async def publish_broadcast[Request: Message](
        self, topic: Topic[Request], message: Request
    ) -> None:
        """Publish `message` on `topic` at most once. Receivers must tolerate its loss."""
        with suppress(NatsError):
            await self.nats.publish(topic.name, message.to_wire())

    async def subscribe_broadcast[Request: Message](
        self, topic: Topic[Request], handler: Callable[[Request], Awaitable[None]]
    ) -> None:
        async def handle_message(message: Msg) -> None:
            await handler(topic.message.from_wire(message.data))

        await self.nats.subscribe(topic.name, cb=handle_message)

    async def _sweep_requests(self) -> None:
        """Enforce deadlines and send heartbeats."""
        self._rpc_client.sweep_channels()
        self._rpc_server.sweep_channels()
        self._local_rpc.sweep_calls()


async def _connect_to_nats(settings: Settings, name: str) -> NatsConnection:
    nats = NatsConnection()
    last_error_type: type[Exception] | None = None

    async def log_error(error: Exception) -> None:
        nonlocal last_error_type
        # While a server is unreachable, the same error occurs several times a second.
        if nats.is_connected or type(error) is not last_error_type:
            log.warning("NATS connection error", exc_info=error)
        last_error_type = type(error)

    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
            await nats.connect(error_cb=log_error, **build_connection_options(settings, name))
    except NatsError, OSError:
        raise StartupError(
            "Cannot connect to NATS at SIDELANE_NATS_URL: "
            "server unreachable or authentication failed."
        ) from None
    return nats
