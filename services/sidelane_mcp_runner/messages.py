"""JSON-RPC messages, and the bounded queue that carries them."""

import asyncio
import json
from collections import deque
from typing import Any

from sidelane_protocols.mcp import constants

Json = dict[str, Any]

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class RunnerError(Exception):
    """`message` is sent to the proxy and logged, so it contains no variable's value."""

    def __init__(
        self, message: str, status: int = 502, code: int = constants.INTERNAL_ERROR
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code

    @classmethod
    def from_invalid_request(cls, message: str, status: int = 400) -> RunnerError:
        return cls(message, status, constants.INVALID_REQUEST)

    def to_response(self, request_id: object) -> Json:
        error = {"code": self.code, "message": self.message}
        return {"jsonrpc": "2.0", "id": request_id, "error": error}


def parse_message(data: bytes) -> Json | None:
    """Return the JSON-RPC message in `data`, or None if it is not one."""
    try:
        message = json.loads(data.decode("utf-8-sig", "replace"))
    except ValueError, RecursionError:
        return None
    if not isinstance(message, dict) or not isinstance(message.get("id"), str | int | None):
        return None
    if "method" in message:
        return message if isinstance(message["method"], str) else None
    return message if "result" in message or "error" in message else None


def encode_message(message: Json) -> bytes:
    # `backslashreplace` writes an unpaired surrogate as its JSON escape.
    return _ENCODER.encode(message).encode(errors="backslashreplace")


def build_notification(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def build_empty_result(request_id: object) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": {}}


def get_object(parent: Json, key: str) -> Json:
    """Return `parent[key]` if it is an object, and otherwise a new empty one."""
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


class MessageQueue:
    """Encoded messages for one consumer. It accepts none while it contains `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._messages: deque[bytes] = deque()
        self._byte_count = 0
        self._changed = asyncio.Event()
        self.is_closed = False
        self.final_message: Json | None = None

    def put_message(self, message: Json) -> bool:
        """Append `message`. Return False if the queue is full or closed."""
        if self.is_closed or self._byte_count >= self._max_bytes:
            return False
        data = encode_message(message)
        self._messages.append(data)
        self._byte_count += len(data)
        self._changed.set()
        return True

    def close(self, final_message: Json | None = None) -> None:
        if not self.is_closed:
            self.is_closed, self.final_message = True, final_message
            self._changed.set()

    async def get_message(self) -> bytes | None:
        """Return the next message, or None when the queue is closed and empty."""
        while not self._messages:
            if self.is_closed:
                return None
            self._changed.clear()
            await self._changed.wait()
        data = self._messages.popleft()
        self._byte_count -= len(data)
        return data
