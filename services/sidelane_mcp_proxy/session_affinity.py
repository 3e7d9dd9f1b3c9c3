"""Routes a caller's calls to the replica that owns its sessions.

Sessions are in one replica's memory, so all calls of one `Caller.partition` must be routed there.
Replicas broadcast heartbeats and use rendezvous hashing, so when a replica joins or leaves, only
its share of the partitions is reassigned.
"""

import hashlib
import secrets
from collections.abc import Awaitable, Callable
from time import monotonic

from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_contracts.mcp import PROXY_HEARTBEAT, Replica, build_replica_call_subject
from sidelane_core.errors import ServiceError
from sidelane_runtime.lifecycle import Runtime

_HEARTBEAT_INTERVAL_SECONDS = 1
_REPLICA_TTL_SECONDS = 5
_GRACE_SECONDS = 2


class SessionAffinity:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.local_replica_id = secrets.token_hex(8)
        self._last_seen_at: dict[str, float] = {}

    async def start(self, local_handler: Callable[[ToolCall], Awaitable[ToolResult]]) -> None:
        await self._runtime.bus.register_handler(
            build_replica_call_subject(self.local_replica_id), local_handler
        )
        await self._runtime.bus.subscribe_broadcast(PROXY_HEARTBEAT, self._on_heartbeat)
        await self._send_heartbeat()
        self._runtime.tasks.spawn_periodic(_HEARTBEAT_INTERVAL_SECONDS, self._send_heartbeat)

    def list_preferred_replicas(self, partition: str | None) -> list[str]:
        """Return the replicas that rank before this one for `partition`, the owner first."""
        if not (self._last_seen_at and partition):
            return []

        def compute_rank(replica: str) -> bytes:
            return hashlib.sha256(f"{replica}{partition}".encode()).digest()

        replicas = sorted([self.local_replica_id, *self._last_seen_at], key=compute_rank)
        return replicas[: replicas.index(self.local_replica_id)]

    async def forward_to_owner(self, call: ToolCall, timeout: float) -> ToolResult | None:
        """Forward `call` to its owner. Return None if this replica is the owner."""
        for replica in self.list_preferred_replicas(call.caller.partition):
            try:
                subject = build_replica_call_subject(replica)
                return await self._runtime.bus.request(subject, call, timeout + _GRACE_SECONDS)
            except ServiceError as error:
                # `unavailable` means that the replica has stopped and executed nothing.
                if error.code != "unavailable":
                    raise
        return None

    async def _send_heartbeat(self) -> None:
        cutoff = monotonic() - _REPLICA_TTL_SECONDS
        self._last_seen_at = {
            replica: seen_at for replica, seen_at in self._last_seen_at.items() if seen_at > cutoff
        }
        await self._runtime.bus.publish_broadcast(
            PROXY_HEARTBEAT, Replica(id=self.local_replica_id)
        )

    async def _on_heartbeat(self, replica: Replica) -> None:
        if replica.id == self.local_replica_id:
            return
        is_new = replica.id not in self._last_seen_at
        self._last_seen_at[replica.id] = monotonic()
        if is_new:
            await self._send_heartbeat()
