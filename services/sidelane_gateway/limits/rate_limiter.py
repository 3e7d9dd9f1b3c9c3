"""Rate limits of keys and end users. Each replica has every bucket, and broadcasts its usage."""

import math
import secrets
from collections import defaultdict
from time import monotonic

from sidelane_contracts.broadcasts import RATE_LIMIT_USAGE, RateLimitUsage
from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_runtime.lifecycle import Runtime
from sidelane_validation.identity import Policy

_BROADCAST_INTERVAL_SECONDS = 0.1
_EVICTION_INTERVAL_SECONDS = 5


class RateLimiter:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._replica_id = secrets.token_hex(8)
        # When each bucket will be full. A request delays that by 60 / limit seconds.
        self._full_at: dict[str, float] = {}
        self._pending_usage: dict[str, float] = defaultdict(float)

    async def start(self) -> None:
        await self._runtime.bus.subscribe_broadcast(RATE_LIMIT_USAGE, self._handle_usage_broadcast)
        self._runtime.tasks.spawn_periodic(_BROADCAST_INTERVAL_SECONDS, self._broadcast_usage)
        self._runtime.tasks.spawn_periodic(_EVICTION_INTERVAL_SECONDS, self._evict_full_buckets)

    def consume_quota(self, caller: Caller, policy: Policy) -> None:
        """Count a request against the buckets of its key and end user, or against neither."""
        now, limits = monotonic(), {}
        if policy.per_end_user and (limit := policy.per_end_user.requests_per_minute):
            bucket = f"{caller.key}/{caller.end_user or ''}"
            if retry_after := self._get_wait_seconds(bucket, limit, now):
                message = (
                    f"The budget policy.per_end_user.requests_per_minute ({limit}) is exhausted."
                )
                raise ServiceError("budget_exceeded", message, retry_after=retry_after)
            limits[bucket] = limit
        if limit := policy.requests_per_minute:
            if retry_after := self._get_wait_seconds(caller.key, limit, now):
                message = f"This key may make {limit} requests a minute."
                raise ServiceError("rate_limited", message, retry_after=retry_after)
            limits[caller.key] = limit
        for bucket, limit in limits.items():
            self._full_at[bucket] = max(self._full_at.get(bucket, 0), now) + 60 / limit
            self._pending_usage[bucket] += 60 / limit

    def _get_wait_seconds(self, bucket: str, per_minute: int, now: float) -> int:
        wait_seconds = max(self._full_at.get(bucket, 0) - now, 0) + 60 / per_minute - 60
        return math.ceil(wait_seconds) if wait_seconds > 1e-6 else 0

    async def _broadcast_usage(self) -> None:
        if self._pending_usage:
            seconds_by_key, self._pending_usage = self._pending_usage, defaultdict(float)
            usage = RateLimitUsage(replica=self._replica_id, seconds=seconds_by_key)
            await self._runtime.bus.publish_broadcast(RATE_LIMIT_USAGE, usage)

    async def _handle_usage_broadcast(self, usage: RateLimitUsage) -> None:
        if usage.replica != self._replica_id:
            now = monotonic()
            for key, cost in usage.seconds.items():
                self._full_at[key] = max(self._full_at.get(key, 0), now) + cost

    async def _evict_full_buckets(self) -> None:
        now = monotonic()
        self._full_at = {key: full_at for key, full_at in self._full_at.items() if full_at > now}
