"""Serves interactive calls as streams of events, on the replica that owns the caller's session."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from sidelane_contracts.base import Empty
from sidelane_contracts.mcp_interaction import (
    CANCEL_UPSTREAM_TASK,
    INPUT_TIMEOUT_SECONDS,
    CallEvent,
    InteractiveCall,
    build_interactive_subject,
    build_response_subject,
)
from sidelane_core.errors import ServiceError
from sidelane_mcp_proxy.client.messages import UpstreamError
from sidelane_mcp_proxy.client.tasks import cancel_task, find_waiting_task_id
from sidelane_mcp_proxy.interaction import Interaction
from sidelane_mcp_proxy.pending_responses import PendingResponses
from sidelane_mcp_proxy.server_manager import ServerManager
from sidelane_runtime.bus import Bus

_KEEPALIVE_SECONDS = 15
_GRACE_SECONDS = 2


class InteractiveCalls:
    def __init__(self, bus: Bus, servers: ServerManager) -> None:
        self._bus = bus
        self._servers = servers
        self._replica_id = servers.session_affinity.local_replica_id
        self._pending_responses = PendingResponses(self._replica_id)

    async def start(self) -> None:
        bus, replica = self._bus, self._replica_id
        await bus.register_handler(
            build_response_subject(replica), self._pending_responses.deliver_response
        )
        await bus.register_stream_handler(build_interactive_subject(replica), self._run_locally)
        await bus.register_stream_handler(build_interactive_subject(), self._route_call)
        await bus.register_handler(CANCEL_UPSTREAM_TASK, self._cancel_waiting_task)

    async def _cancel_waiting_task(self, request: InteractiveCall) -> Empty:
        call = request.call
        task_id = find_waiting_task_id({"requestState": request.responses.state or ""})
        if task_id is None:
            return Empty()
        connection = await self._servers.get_connection(call.ref)
        owner = call.caller.partition or object()
        try:
            await connection.run_authenticated(
                connection.record.spec.compiled.headers,
                call.variables,
                lambda endpoint: cancel_task(connection.client, endpoint, owner, task_id),
                caller=call.caller,
            )
        except UpstreamError as error:
            raise ServiceError("upstream_failed", f"The MCP server {error.message}") from None
        return Empty()

    async def _route_call(self, request: InteractiveCall) -> AsyncGenerator[CallEvent]:
        connection = await self._servers.get_connection(request.call.ref)
        timeout = connection.record.spec.timeout_seconds + INPUT_TIMEOUT_SECONDS + _GRACE_SECONDS
        partition = None if connection.client.is_sessionless else request.call.caller.partition
        for replica in self._servers.session_affinity.list_preferred_replicas(partition):
            stream = self._bus.stream(build_interactive_subject(replica), request, timeout)
            has_started = False
            try:
                async with aclosing(stream):
                    async for event in stream:
                        has_started = True
                        yield event
                return
            except ServiceError as error:
                # `unavailable` means that the replica has stopped and executed nothing.
                if has_started or error.code != "unavailable":
                    raise
        async with aclosing(self._run_locally(request)) as stream:
            async for event in stream:
                yield event

    async def _run_locally(self, request: InteractiveCall) -> AsyncGenerator[CallEvent]:
        interaction = Interaction(request, self._pending_responses)
        task = asyncio.create_task(interaction.run_call(self._servers.call_on_replica))
        task.add_done_callback(lambda _: interaction.events.shutdown())
        try:
            with suppress(asyncio.QueueShutDown):
                while True:
                    try:
                        event = await asyncio.wait_for(interaction.events.get(), _KEEPALIVE_SECONDS)
                    except TimeoutError:
                        event = CallEvent()
                    yield event
            yield task.result()
        finally:
            task.cancel()
