"""A pool of idle connections for each origin."""

import asyncio
from time import monotonic

from sidelane_egress.connection import HttpConnection
from sidelane_egress.urls import Origin

# Many servers close an idle connection after 5 s, and a POST that races with that cannot be resent.
_IDLE_SECONDS = 4
# Limits a connection's age, so that busy callers also pick up DNS changes.
_MAX_AGE_SECONDS = 60


class ConnectionPool:
    def __init__(self) -> None:
        self._idle: dict[Origin, list[HttpConnection]] = {}
        self._sweep_timer: asyncio.TimerHandle | None = None

    def acquire_connection(self, origin: Origin) -> HttpConnection | None:
        """Return the most recently used idle connection to `origin`, or None.

        LIFO order lets surplus connections reach the idle timeout.
        """
        connections, now = self._idle.get(origin), monotonic()
        while connections:
            if _is_reusable(connection := connections.pop(), now):
                return connection
            connection.transport.abort()
        return None

    def release_connection(self, origin: Origin, connection: HttpConnection) -> None:
        if not connection.finish_request():
            connection.transport.abort()
            return
        connection.idle_since = monotonic()
        self._idle.setdefault(origin, []).append(connection)
        if self._sweep_timer is None:
            self._schedule_sweep()

    def close(self) -> None:
        if self._sweep_timer:
            self._sweep_timer.cancel()
        self._close_expired_connections(float("inf"))

    def _schedule_sweep(self) -> None:
        self._sweep_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._run_sweep)

    def _run_sweep(self) -> None:
        self._sweep_timer = None
        self._close_expired_connections(monotonic())
        if self._idle:
            self._schedule_sweep()

    def _close_expired_connections(self, now: float) -> None:
        previous_idle, self._idle = self._idle, {}
        for origin, connections in previous_idle.items():
            for connection in connections:
                if _is_reusable(connection, now):
                    self._idle.setdefault(origin, []).append(connection)
                else:
                    connection.transport.abort()


def _is_reusable(connection: HttpConnection, now: float) -> bool:
    return (
        now - connection.idle_since < _IDLE_SECONDS
        and now - connection.opened_at < _MAX_AGE_SECONDS
        and connection.is_open
    )
