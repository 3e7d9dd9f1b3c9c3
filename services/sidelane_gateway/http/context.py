"""One HTTP request and its response, on plain ASGI."""

import asyncio
import base64
import re
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus
from time import monotonic
from types import TracebackType
from typing import Any
from urllib.parse import unquote

from pydantic_core import to_json
from starlette.types import Message, Receive, Scope, Send

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_core.fair_share import CURRENT_ORG
from sidelane_core.memory_budget import FREE_BYTES, unsent_responses
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.connection import CONNECTION_KEY, AsgiConnection, Connection
from sidelane_gateway.http.conversations import CONVERSATION_HEADER, join_conversation
from sidelane_gateway.http.cookies import get_session_token
from sidelane_gateway.identity import END_USER_HEADER, VARIABLES_HEADER, Identity
from sidelane_runtime.telemetry.tracing import Span

Headers = Sequence[tuple[bytes, bytes]]
type ErrorWriter = Callable[[HttpContext, ServiceError], Awaitable[None]]

JSON = b"application/json"
PROBLEM_JSON = b"application/problem+json"
_JSON_HEADER_LINES = b"content-type: application/json\r\nx-trace-id: %b\r\n"
_RETRY_HEADER_LINES = b"content-type: %b\r\nretry-after: %%d\r\nx-trace-id: %%b\r\n" % PROBLEM_JSON
_SLOW_BODY_SECONDS = 0.5
_CONVERSATION_FIELD = CONVERSATION_HEADER.lower().encode()
_END_USER_FIELD = END_USER_HEADER.lower().encode()
_VARIABLES_FIELD = VARIABLES_HEADER.lower().encode()


class HttpContext:
    __slots__ = (
        "_caller",
        "_connection",
        "_receive",
        "_send",
        "counted_org",
        "gateway",
        "headers",
        "reserve_org",
        "scope",
        "span",
        "status",
    )

    def __init__(self, gateway: Gateway, scope: Scope, receive: Receive, send: Send) -> None:
        self.gateway = gateway
        self.scope = scope
        self._connection: Connection = scope.pop(CONNECTION_KEY, None) or AsgiConnection(receive)
        self._receive = receive
        self._send = send
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.span = Span(scope["method"], "server", self.get_header(b"traceparent"))
        # None until the response has started.
        self.status: int | None = None
        self._caller: Caller | None = None
        # The organisation whose share includes this request. "" asks `authenticate` to set it.
        self.counted_org: str | None = None
        # Set if the request was admitted from that organisation's share of the reserve.
        self.reserve_org: str | None = None

    def get_header(self, lower_case_name: bytes) -> str | None:
        value = self.headers.get(lower_case_name)
        return None if value is None else value.decode("latin-1")

    def get_request_key(self) -> str | None:
        scheme, _, key = (self.get_header(b"authorization") or "").partition(" ")
        return key.strip() if scheme.lower() == "bearer" else self.get_header(b"x-api-key")

    async def authenticate(self, entrance: str = "rest") -> Identity:
        identity = self.gateway.admit_identity(await self.identify_caller(entrance))
        if self.counted_org == "":
            self.counted_org = identity.caller.org
            self.gateway.admission.org_requests.increment(self.counted_org)
        self._caller = identity.caller
        return identity

    async def identify_caller(self, entrance: str) -> Identity:
        """Check the request's credential, without counting against its rate limit."""
        gateway, request_key, headers = self.gateway, self.get_request_key(), self.headers
        if request_key is None and (token := get_session_token(headers)):
            key = await gateway.sessions.resume_session(token)
            identity = await gateway.identify_key(key, entrance)
        else:
            identity = await gateway.identify_credential(request_key, entrance, self.scope["path"])
        if _END_USER_FIELD in headers or _VARIABLES_FIELD in headers:
            identity = await gateway.apply_headers(
                identity,
                self._get_unique_header(END_USER_HEADER),
                self._get_unique_header(VARIABLES_HEADER),
            )
        if _CONVERSATION_FIELD in headers:
            return join_conversation(identity, self._get_unique_header(CONVERSATION_HEADER))
        return identity

    def _get_unique_header(self, name: str) -> str | None:
        """Reject a repeated header: a proxy may have appended its own value to the client's."""
        field = name.lower().encode()
        values: list[bytes] = [value for other, value in self.scope["headers"] if other == field]
        if len(values) > 1:
            raise ServiceError("malformed", f"The header {name} is repeated.", name)
        try:
            return values[0].decode().strip(" \t") if values else None
        except UnicodeDecodeError:
            raise ServiceError("malformed", f"The header {name} is not UTF-8.", name) from None

    async def read_body(self, max_bytes: int | None = None) -> bytes:
        max_bytes = max_bytes or self.gateway.runtime.settings.max_request_bytes
        if (body := self._connection.read_buffered_body()) is None:
            return await self._wait_for_body(max_bytes)
        if len(body) > max_bytes:
            raise _make_too_large_error(max_bytes)
        return body

    async def _wait_for_body(self, max_bytes: int) -> bytes:
        started_at, timeout_seconds = monotonic(), self.gateway.settings.max_body_seconds
        try:
            async with asyncio.timeout(timeout_seconds):
                body = await self._receive_body(max_bytes)
        except TimeoutError:
            raise ServiceError(
                "malformed", f"The body took over {timeout_seconds:g} s to arrive.", "body"
            ) from None
        # The key is checked before the body is read, and may have been revoked or restricted since.
        initial_caller = self._caller
        if initial_caller and monotonic() - started_at > _SLOW_BODY_SECONDS:
            current_caller = (await self.authenticate(initial_caller.entrance)).caller
            if not current_caller.has_same_permissions(initial_caller):
                raise ServiceError(
                    "conflict",
                    "The key changed while the body was being received. Retry the request.",
                )
        return body

    async def _receive_body(self, max_bytes: int) -> bytes:
        budget = self.gateway.body_budget
        chunks, size = [], int(self.headers.get(b"content-length", 0))
        if size <= max_bytes:
            size = 0
        while size <= max_bytes:
            message = await self._receive()
            if message["type"] != "http.request":
                raise ServiceError("malformed", "The request's body was truncated.", "body")
            chunks.append(message["body"])
            size += len(message["body"])
            if FREE_BYTES < size <= max_bytes:
                await budget.reserve_bytes(size)
            if size <= max_bytes and not message["more_body"]:
                budget.complete_message(size)
                return b"".join(chunks)
        raise _make_too_large_error(max_bytes)

    async def send_message(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], (b"x-trace-id", self.span.trace_id.encode())]
        elif len(message.get("body", b"")) > FREE_BYTES and not message.get("more_body"):
            # An earlier chunk is not split: a keep-alive could be sent between its parts.
            await self._send_large_body(message["body"])
            return
        await self._send(message)

    async def send_response(
        self, status: int, body: bytes = b"", content_type: bytes = JSON, headers: Headers = ()
    ) -> None:
        if content_type is JSON and not headers and len(body) <= FREE_BYTES:
            header_lines = _JSON_HEADER_LINES % self.span.trace_id.encode()
            if self._connection.write_response(status, header_lines, body):
                self.status = status
                return
        content_headers = (b"content-type", content_type), (b"content-length", b"%d" % len(body))
        await self._start_response(status, [*content_headers, *headers])
        if len(body) > FREE_BYTES:
            await self._send_large_body(body)
        else:
            await self._send({"type": "http.response.body", "body": body})

    async def _send_large_body(self, body: bytes) -> None:
        """Send `body` as the client reads it, so that it counts towards the budgets until then."""
        # An anonymous response must not pause the service's own reads, which have no organisation.
        with unsent_responses.count_response(len(body)) if CURRENT_ORG.get() else nullcontext():
            for start in range(0, len(body), FREE_BYTES):
                end = start + FREE_BYTES
                part, has_more = body[start:end], end < len(body)
                # A write to a fast client does not suspend.
                await asyncio.sleep(0)
                await self._send(
                    {"type": "http.response.body", "body": part, "more_body": has_more}
                )

    async def stream_response(
        self, status: int, chunks: AsyncIterable[bytes], content_type: bytes, headers: Headers = ()
    ) -> None:
        streaming_headers = (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")
        await self._start_response(
            status, [(b"content-type", content_type), *streaming_headers, *headers]
        )
        async for chunk in chunks:
            await self._send({"type": "http.response.body", "body": chunk, "more_body": True})
        await self._send({"type": "http.response.body", "body": b""})

    async def send_error(self, error: ServiceError) -> None:
        headers = build_error_headers(error)
        if error.code == "unauthenticated":
            # Use the raw path, with any /v1, because a client compares the resource with its URL.
            path = unquote(self.scope["raw_path"].decode("latin-1"))
            challenge = self.gateway.build_challenge(path, self.headers)
            if claims := error.extensions.get("claims"):
                # The format in which Entra's client libraries expect a claims challenge.
                encoded_claims = base64.b64encode(claims.encode())
                challenge = b'Bearer error="insufficient_claims", claims="%b"' % encoded_claims
            headers = [(b"www-authenticate", challenge)]
        elif error.retry_after:
            # Fast path: during overload, most responses are these.
            header_lines = _RETRY_HEADER_LINES % (error.retry_after, self.span.trace_id.encode())
            if self._connection.write_response(
                error.status, header_lines, encode_problem_details(error)
            ):
                self.status = error.status
                return
        await self.send_response(error.status, encode_problem_details(error), PROBLEM_JSON, headers)

    def cancel_on_disconnect(self) -> _DisconnectScope:
        """Return a context manager that cancels its block if the client disconnects.

        Enter it after the body is read.
        """
        return _DisconnectScope(self._connection)

    def _start_response(self, status: int, headers: list[tuple[bytes, bytes]]) -> Awaitable[None]:
        self.status = status
        headers.append((b"x-trace-id", self.span.trace_id.encode()))
        return self._send({"type": "http.response.start", "status": status, "headers": headers})


class ClientDisconnectedError(Exception):
    pass


class _DisconnectScope:
    __slots__ = ("_connection", "_is_disconnected", "_task")

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._is_disconnected = False

    def __enter__(self) -> None:
        task = asyncio.current_task()
        assert task
        self._task = task
        if not self._connection.add_disconnect_callback(self._handle_disconnect):
            raise ClientDisconnectedError

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        _: TracebackType | None,
    ) -> None:
        self._connection.remove_disconnect_callback()
        if (
            self._is_disconnected
            and error_type is asyncio.CancelledError
            and not self._task.uncancel()
        ):
            raise ClientDisconnectedError from None

    def _handle_disconnect(self) -> None:
        self._is_disconnected = True
        self._task.cancel()


@dataclass(frozen=True)
class RawRoute:
    """A route that bypasses FastAPI. `handler` receives the context and the path parameters."""

    methods: Sequence[str]
    path: str
    handler: Callable[..., Awaitable[None]]
    # Writes an error that `handler` raised. Set it if the protocol has its own error format.
    write_error: ErrorWriter = HttpContext.send_error
    # The OpenAPI operation of the first method, from `describe_operation`.
    operation: dict[str, Any] = field(kw_only=True)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(re.sub(r"\{\w+\}", "([^/]+)", self.path))


def _make_too_large_error(max_bytes: int) -> ServiceError:
    return ServiceError("too_large", f"The body is larger than {max_bytes} bytes.", "body")


def encode_problem_details(error: ServiceError) -> bytes:
    return to_json(
        {
            "type": "about:blank",
            "title": HTTPStatus(error.status).phrase,
            "status": error.status,
            "code": error.code,
            "detail": error.summary,
            "errors": [detail.serialize() for detail in error.field_errors],
            **error.extensions,
        }
    )


def build_error_headers(error: ServiceError) -> Headers:
    if error.code == "unauthenticated":
        return [(b"www-authenticate", b"Bearer")]
    return [(b"retry-after", b"%d" % error.retry_after)] if error.retry_after else []
