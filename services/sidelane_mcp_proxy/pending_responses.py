"""The requests to clients for which this replica awaits a response."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from sidelane_contracts.base import Empty
from sidelane_contracts.mcp_interaction import ClientResponse
from sidelane_core.errors import ServiceError
from sidelane_mcp_proxy.client.messages import Json


class PendingResponses:
    def __init__(self, replica_id: str) -> None:
        self._replica_id = replica_id
        self._futures: dict[tuple[str, str], asyncio.Future[Json]] = {}

    @contextmanager
    def expect_response(self, client_id: str) -> Iterator[tuple[str, asyncio.Future[Json]]]:
        """Yield a request id that routes to this replica, and the future of its response."""
        request_id = f"{self._replica_id}.{secrets.token_hex(16)}"
        future = self._futures[client_id, request_id] = asyncio.get_running_loop().create_future()
        try:
            yield request_id, future
        finally:
            del self._futures[client_id, request_id]

    async def deliver_response(self, response: ClientResponse) -> Empty:
        future = self._futures.get((response.client_id, response.request_id))
        if future is None or future.done():
            raise ServiceError("not_found", "No request with this id is pending.")
        future.set_result(response.outcome)
        return Empty()
