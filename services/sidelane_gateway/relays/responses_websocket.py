"""The WebSocket transport of `/responses`. Each message is authenticated like an HTTP request."""

import asyncio
import logging
from collections import Counter
from contextlib import ExitStack, aclosing, suppress
from time import monotonic
from typing import Any

from pydantic_core import from_json, to_json
from starlette.types import Message, Receive, Scope, Send

from sidelane_contracts.caller import Caller
from sidelane_contracts.turns import STREAM_TURN, TURN_TIMEOUT_SECONDS, TurnCall
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.parsing import parse_json_object, require_finite
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.context import ClientDisconnectedError, HttpContext
from sidelane_gateway.http.websocket_protocol import IS_BUSY_KEY
from sidelane_gateway.relays.llm_api_responses import write_openai_error
from sidelane_gateway.relays.unstored_conversation import UnstoredConversation
from sidelane_gateway.relays.websocket_quota import WebSocketQuota
from sidelane_protocols.responses_events import TERMINAL_EVENT_TYPES, build_websocket_error
from sidelane_protocols.sse import EventParser
from sidelane_runtime.errors import to_service_error

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 1024
_MAX_CONNECTION_SECONDS = 3600
_MAX_QUEUED_MESSAGES = 4
_NORMAL_CLOSURE, _POLICY_VIOLATION, _SERVICE_RESTART = 1000, 1008, 1012
_EVENT_TYPES_WITH_RESPONSE = {"response.created", "response.in_progress", *TERMINAL_EVENT_TYPES}

_connection_counts: Counter[str] = Counter()


async def serve_websocket(gateway: Gateway, scope: Scope, receive: Receive, send: Send) -> None:
    async def send_denial(message: Message) -> None:
        await send({**message, "type": f"websocket.{message['type']}"})

    scope.update(method="GET", path="/responses")
    context = HttpContext(gateway, scope, receive, send_denial)
    await receive()
    try:
        caller = await _authorize_handshake(context)
    except Exception as error:
        await write_openai_error(context, _convert_error(error))
        return
    _connection_counts[caller.org] += 1
    try:
        await send({"type": "websocket.accept"})
        await _ResponsesConnection(gateway, caller.org, scope, receive, send).serve()
    finally:
        _connection_counts[caller.org] -= 1


async def _authorize_handshake(context: HttpContext) -> Caller:
    caller = (await context.identify_caller("responses")).caller
    # A handshake or a message counts as in flight. An idle connection does not.
    async with context.gateway.admission.admit_request(caller.org, delays_rejection=True):
        caller.require_scope("call")
    if _connection_counts[caller.org] >= MAX_CONNECTIONS:
        message = f"An organisation may open {MAX_CONNECTIONS} WebSockets on one gateway."
        raise ServiceError("rate_limited", message, retry_after=5)
    return caller


class _ResponsesConnection:
    def __init__(
        self, gateway: Gateway, org: str, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self._gateway, self._scope, self._receive, self._send = gateway, scope, receive, send
        # An error replaces a message that was discarded.
        self._messages: asyncio.Queue[bytes | ServiceError] = asyncio.Queue(_MAX_QUEUED_MESSAGES)
        self._org = org
        self._quota = WebSocketQuota(org)
        self._conversation: UnstoredConversation | None = None

    async def serve(self) -> None:
        """Handle messages in order. A disconnect cancels the turn that is in flight."""
        with suppress(ClientDisconnectedError), ExitStack() as cleanup:
            cleanup.callback(self._quota.release_all)
            async with asyncio.TaskGroup() as tasks:
                reader = tasks.create_task(self._read_messages())
                close_code = await self._handle_messages()
                reader.cancel()
                await self._send_message({"type": "websocket.close", "code": close_code})

    async def _read_messages(self) -> None:
        while True:
            await self._messages.put(await self._receive_message())

    async def _receive_message(self) -> bytes | ServiceError:
        message = await self._receive()
        if message["type"] != "websocket.receive":
            raise ClientDisconnectedError
        data: bytes = message.get("bytes") or message.get("text", "").encode()
        # A message that does not wait is limited by admission control, like an HTTP request.
        must_wait = self._scope.get(IS_BUSY_KEY) or not self._messages.empty()
        if must_wait and not self._quota.has_capacity(len(data)):
            text = "This organisation's WebSockets retain too much data to queue this message."
            return ServiceError("rate_limited", f"{text} Send it after the previous response ends.")
        self._quota.reserve_bytes(len(data))
        return data

    async def _handle_messages(self) -> int:
        """Return the code with which to close the connection."""
        deadline = monotonic() + _MAX_CONNECTION_SECONDS
        while (remaining_seconds := deadline - monotonic()) > 0:
            if self._gateway.is_stopping:
                return _SERVICE_RESTART
            try:
                data = await asyncio.wait_for(self._messages.get(), remaining_seconds)
            except TimeoutError:
                break
            self._scope[IS_BUSY_KEY] = True
            if isinstance(data, ServiceError):
                error: ServiceError | None = data
            else:
                error = await self._handle_message(data)
                self._quota.release_bytes(len(data))
            # An idle connection must not retain the message, which has the request's values.
            del data
            if error:
                await self._send_text(to_json(build_websocket_error(error)))
                if error.code == "unauthenticated":
                    return _POLICY_VIOLATION
            # Its traceback refers to the message too.
            del error
            self._scope[IS_BUSY_KEY] = False
        message = f"A connection lasts at most {_MAX_CONNECTION_SECONDS} s. Open a new one."
        event = build_websocket_error(
            ServiceError("invalid_request", message), "websocket_connection_limit_reached"
        )
        await self._send_text(to_json(event))
        return _NORMAL_CLOSURE

    async def _handle_message(self, data: bytes) -> ServiceError | None:
        context = HttpContext(self._gateway, self._scope, self._receive, self._send)
        with context.span as span:
            span.name = "response.create"
            try:
                async with self._gateway.admission.admit_request(self._org, delays_rejection=True):
                    await self._relay_turn(await _parse_turn_call(context, data))
            except ClientDisconnectedError:
                raise
            except Exception as error:
                service_error = _convert_error(error)
                if service_error.status >= 500:
                    span.error = service_error.code
                return service_error
        return None

    async def _relay_turn(self, call: TurnCall) -> None:
        runtime, previous = self._gateway.runtime, None
        previous_id = call.body.get("previous_response_id")
        if self._conversation and self._conversation.response_id == previous_id:
            # The API requires that a failed continuation evicts its predecessor.
            previous = self._conversation
            self._replace_conversation(None)
            call = previous.continue_call(call, runtime.settings.max_request_bytes)
        parser = EventParser()
        async with aclosing(runtime.bus.stream(STREAM_TURN, call, TURN_TIMEOUT_SECONDS)) as frames:
            async for frame in frames:
                for event in parser.feed(frame.data):
                    if event.event in _EVENT_TYPES_WITH_RESPONSE:
                        fields = from_json(event.data)
                        fields["response"]["previous_response_id"] = previous_id
                        self._remember_response(call, fields["response"], previous)
                        await self._send_text(to_json(fields))
                    # Clients stop reading at `error`, and `response.failed` repeats its content.
                    elif event.event.startswith("response."):
                        await self._send_text(event.data)

    def _remember_response(
        self, call: TurnCall, response: dict[str, Any], previous: UnstoredConversation | None
    ) -> None:
        if not response["store"] and response["status"] in ("completed", "incomplete"):
            self._replace_conversation(UnstoredConversation.from_turn(call, response, previous))

    def _replace_conversation(self, conversation: UnstoredConversation | None) -> None:
        """Retain `conversation` if it fits in the quota. Otherwise its id becomes unknown."""
        if self._conversation:
            self._quota.release_bytes(len(self._conversation.items))
            self._conversation = None
        if conversation and self._quota.has_capacity(len(conversation.items)):
            self._quota.reserve_bytes(len(conversation.items))
            self._conversation = conversation

    async def _send_text(self, data: bytes) -> None:
        await self._send_message({"type": "websocket.send", "text": data.decode()})

    async def _send_message(self, message: Message) -> None:
        try:
            await self._send(message)
        # Uvicorn raises RuntimeError once it has closed the connection for a protocol error.
        except OSError, RuntimeError:
            raise ClientDisconnectedError from None


async def _parse_turn_call(context: HttpContext, data: bytes) -> TurnCall:
    identity = await context.authenticate("responses")
    body = parse_json_object(data)
    require_finite(body, "invalid_request")
    if body.pop("type", None) != "response.create":
        raise make_validation_error("type", "type must be response.create.")
    if body.get("background"):
        raise make_validation_error("background", "A background response needs an HTTP request.")
    variables = await context.gateway.resolve_variables(identity, body.pop("tool_variables", None))
    return TurnCall(caller=identity.caller, body=body | {"stream": True}, variables=variables)


def _convert_error(error: Exception) -> ServiceError:
    service_error = to_service_error(error)
    if service_error is not error:
        log.error("a WebSocket request failed", exc_info=error)
    return service_error
