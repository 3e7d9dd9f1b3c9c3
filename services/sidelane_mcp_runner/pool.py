"""Starts, limits, reaps and restarts server instances."""

import asyncio
import json
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sidelane_mcp_runner.entries import ServerEntry, SseTarget
from sidelane_mcp_runner.instance import Identity, ServerInstance
from sidelane_mcp_runner.messages import Json, RunnerError, get_object
from sidelane_mcp_runner.relay import Session
from sidelane_mcp_runner.settings import McpRunnerSettings
from sidelane_protocols.mcp import constants
from sidelane_runtime.tasks import BackgroundTasks

# A server fixes its revision and its client's capabilities once per connection, so an instance
# serves one profile: the stateless revision, or one set of `initialize` parameters.
_STATELESS_PROFILE = ""
_DRAIN_POLL_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 30
_FAILURE_RETENTION_SECONDS = 60
_DISCOVERY_RETENTION_SECONDS = 300


@dataclass(slots=True)
class _Backoff:
    failure_count: int
    retry_at: float
    message: str


class InstancePool:
    def __init__(
        self, entries: Mapping[str, ServerEntry], settings: McpRunnerSettings, home_root: Path
    ) -> None:
        self._entries = entries
        self._settings = settings
        self._home_root = home_root
        self._tasks = BackgroundTasks()
        self._instances: dict[Identity, dict[str, ServerInstance]] = {}
        self._run_tasks: dict[ServerInstance, asyncio.Task[None]] = {}
        self._backoffs: dict[tuple[Identity, str], _Backoff] = {}
        self._handshake_only_until: dict[Identity, float] = {}
        self._is_closed = False
        self._tasks.spawn_periodic(min(5, settings.mcp_runner_idle_seconds), self._reap_instances)

    def get_stateless_instance(self, identity: Identity) -> ServerInstance:
        return self._get_or_start_instance(identity, _STATELESS_PROFILE)

    def find_session(self, identity: Identity, session_id: str) -> tuple[ServerInstance, Session]:
        for instance in self._instances.get(identity, {}).values():
            if session := instance.relay.get_session(session_id):
                return instance, session
        raise RunnerError.from_invalid_request("The session has ended. Send initialize.", 404)

    async def discover_server(self, identity: Identity, request: Json) -> Json:
        """Return the response to the `server/discover` `request`."""
        is_sse = isinstance(self._entries[identity.server_name].target, SseTarget)
        if not is_sse and identity not in self._handshake_only_until:
            instance = self.get_stateless_instance(identity)
            response = await instance.discover(request)
            if response and not _is_discovery_rejected(response, instance):
                return response
            self._handshake_only_until[identity] = time.monotonic() + _DISCOVERY_RETENTION_SECONDS
        raise RunnerError("The server requires initialize.", 404, constants.METHOD_NOT_FOUND)

    async def open_session(self, identity: Identity, request: Json) -> tuple[Json, Session | None]:
        """Return the response to the `initialize` `request`, and the session if it succeeded."""
        params = get_object(request, "params")
        profile = json.dumps(
            [params.get("protocolVersion"), params.get("capabilities")], sort_keys=True
        )
        instances = self._instances.get(identity, {})
        if (
            identity in self._handshake_only_until
            and profile not in instances
            and _STATELESS_PROFILE in instances
        ):
            # Reusing the process that rejected `server/discover` avoids a second start.
            instances[profile] = instances.pop(_STATELESS_PROFILE)
        instance = self._get_or_start_instance(identity, profile)
        response = await instance.initialize(request)
        return response, None if instance.is_stopped else instance.relay.create_session()

    async def drain_requests(self, timeout_seconds: float) -> None:
        """Start no more instances, and stop them all once their requests have finished."""
        self._is_closed = True
        deadline = time.monotonic() + timeout_seconds
        while time.monotonic() < deadline:
            if not any(instance.relay.has_active_requests for instance in self._list_instances()):
                break
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
        self._stop_instances()

    def _stop_instances(self) -> None:
        self._is_closed = True
        for instance in self._list_instances():
            instance.stop("was stopped, because the runner is shutting down")

    async def close(self) -> None:
        self._stop_instances()
        await asyncio.gather(*self._run_tasks.values(), return_exceptions=True)
        await self._tasks.close()

    def _list_instances(self) -> list[ServerInstance]:
        return [instance for group in self._instances.values() for instance in group.values()]

    def _get_or_start_instance(self, identity: Identity, profile: str) -> ServerInstance:
        if instance := self._instances.get(identity, {}).get(profile):
            return instance
        if self._is_closed:
            raise RunnerError("The runner is shutting down.", 503)
        backoff = self._backoffs.get((identity, profile))
        if backoff and (delay := backoff.retry_at - time.monotonic()) > 0:
            raise RunnerError(f"{backoff.message} It can restart in {math.ceil(delay)} s.", 503)
        predecessor = self._evict_if_full(identity.server_name)
        entry = self._entries[identity.server_name]
        instance = ServerInstance(
            entry, identity, self._settings, self._tasks, self._remove_instance
        )
        self._instances.setdefault(identity, {})[profile] = instance
        task = self._tasks.spawn(instance.run(self._home_root, predecessor))
        self._run_tasks[instance] = task
        task.add_done_callback(lambda _: self._run_tasks.pop(instance))
        return instance

    def _evict_if_full(self, server_name: str) -> asyncio.Task[None] | None:
        """Stop the least recently used instance if a limit requires it, and return its task."""
        instances = self._list_instances()
        siblings = [item for item in instances if item.identity.server_name == server_name]
        if len(siblings) >= self._settings.mcp_runner_max_processes_per_server:
            instances, setting = siblings, "SIDELANE_MCP_RUNNER_MAX_PROCESSES_PER_SERVER"
        elif len(instances) >= self._settings.mcp_runner_max_processes:
            setting = "SIDELANE_MCP_RUNNER_MAX_PROCESSES"
        else:
            return None
        evicted = min(
            (instance for instance in instances if not instance.relay.has_active_requests),
            key=lambda instance: (not instance.relay.is_idle, instance.relay.last_used_at),
            default=None,
        )
        if evicted is None:
            raise RunnerError(f"All {len(instances)} processes are busy ({setting}).", 503)
        evicted.stop(f"was stopped to start another process ({setting})")
        return self._run_tasks[evicted]

    def _remove_instance(self, instance: ServerInstance) -> None:
        group = self._instances[instance.identity]
        profile = next(profile for profile, item in group.items() if item is instance)
        del group[profile]
        if not group:
            del self._instances[instance.identity]
        if instance.failure:
            key = instance.identity, profile
            previous = self._backoffs.get(key)
            count = previous.failure_count + 1 if previous else 1
            # The first restart is immediate; then 1 s, 2 s, 4 s and so on.
            delay = min(2 ** min(count, 10) // 4, _MAX_BACKOFF_SECONDS)
            self._backoffs[key] = _Backoff(
                count, time.monotonic() + delay, instance.failure.message
            )

    async def _reap_instances(self) -> None:
        now = time.monotonic()
        idle_cutoff = now - self._settings.mcp_runner_idle_seconds
        for instance in self._list_instances():
            if instance.relay.last_used_at <= idle_cutoff and instance.relay.is_idle:
                instance.stop("was stopped, because it was idle")
        self._backoffs = {
            key: backoff
            for key, backoff in self._backoffs.items()
            if now < backoff.retry_at + _FAILURE_RETENTION_SECONDS
        }
        self._handshake_only_until = {
            identity: expiry
            for identity, expiry in self._handshake_only_until.items()
            if now < expiry
        }


def _is_discovery_rejected(response: Json, instance: ServerInstance) -> bool:
    if instance.is_stateless:
        return False
    if instance.is_stopped:
        # Some older servers stop responding after an unknown method.
        return instance.has_timed_out
    code = get_object(response, "error").get("code")
    return "error" in response and code != constants.UNSUPPORTED_REVISION
