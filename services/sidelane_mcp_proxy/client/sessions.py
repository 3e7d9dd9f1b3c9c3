"""A bounded pool of sessions with one upstream server, with one session per owner."""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sidelane_mcp_proxy.client.messages import Endpoint, McpChannel


@dataclass(slots=True)
class McpSession:
    endpoint: Endpoint
    """The endpoint of the latest call, whose credentials are used to end the session."""
    channel: McpChannel | None = None
    open_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    in_flight_count: int = 0
    last_used_at: float = 0.0


class SessionPool:
    """A session in use is never ended, so calls in flight can exceed `limit` while they last."""

    def __init__(self, limit: int, end: Callable[[Endpoint, McpChannel], None]) -> None:
        self._limit = limit
        self._terminate_session = end
        self._active_sessions: dict[Hashable, McpSession] = {}
        self._idle_sessions: dict[Hashable, McpSession] = {}  # least recently used first

    @contextmanager
    def acquire_session(self, owner: Hashable, endpoint: Endpoint) -> Iterator[McpSession]:
        session = (
            self._active_sessions.get(owner)
            or self._idle_sessions.pop(owner, None)
            or McpSession(endpoint)
        )
        self._active_sessions[owner] = session
        session.endpoint = endpoint
        session.in_flight_count += 1
        try:
            yield session
        finally:
            session.in_flight_count -= 1
            if not session.in_flight_count:
                self._release_session(owner)

    def end_session(self, owner: Hashable) -> None:
        session = self._idle_sessions.pop(owner, None)
        if session and session.channel:
            self._terminate_session(session.endpoint, session.channel)

    def end_idle_sessions(self, max_idle_seconds: float) -> None:
        cutoff = time.monotonic() - max_idle_seconds
        for owner in [
            owner
            for owner, session in self._idle_sessions.items()
            if session.last_used_at <= cutoff
        ]:
            self.end_session(owner)

    def close(self) -> None:
        """End idle sessions now. An active session ends after its last call."""
        self._limit = 0
        self.end_idle_sessions(0)

    def _release_session(self, owner: Hashable) -> None:
        session = self._active_sessions.pop(owner)
        if session.channel is None:
            return
        session.last_used_at = time.monotonic()
        self._idle_sessions[owner] = session
        while len(self._idle_sessions) > self._limit:
            self.end_session(next(iter(self._idle_sessions)))
