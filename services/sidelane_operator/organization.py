"""The API client of one organisation, whose key is read from a file that may be rotated."""

import asyncio
from pathlib import Path

from sidelane import AsyncClient
from sidelane_operator.declarations import ReconcileError

# An MCP server's tool list is read during a request.
_TIMEOUT_SECONDS = 120


class OrganizationConnection:
    def __init__(self, url: str, name: str, keys_directory: Path) -> None:
        self._url = url
        self._name = name
        self._key_path = keys_directory / name
        self._key: str | None = None
        self._client: AsyncClient | None = None
        self._lock = asyncio.Lock()

    async def get_client(self) -> AsyncClient:
        """Return a client with the current key. Raise if that is not this organisation's."""
        try:
            key = self._key_path.read_text("utf-8").strip()
        except OSError, UnicodeError:
            key = ""
        if not key:
            message = f"The operator has no key for the organisation {self._name}."
            raise ReconcileError("Unauthorized", message)
        async with self._lock:
            if self._client is None or key != self._key:
                client = await self._connect(key)
                await self.close()
                self._client, self._key = client, key
            return self._client

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def _connect(self, key: str) -> AsyncClient:
        client = AsyncClient(self._url, key, timeout=_TIMEOUT_SECONDS)
        try:
            if (await client.status()).organization != self._name:
                message = f"The operator's key for {self._name} belongs to another organisation."
                raise ReconcileError("Unauthorized", message)
        except BaseException:
            await client.aclose()
            raise
        return client
