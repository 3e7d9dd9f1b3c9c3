"""The model APIs. The gateway authenticates and relays to the turns service."""

import asyncio
import hmac
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from pydantic_core import to_json

from sidelane_contracts.base import RawJson, Subject
from sidelane_contracts.caller import Caller
from sidelane_contracts.turns import (
    COMPACT_RESPONSE,
    COUNT_TOKENS,
    RUN_TURN,
    STREAM_TURN,
    TURN_TIMEOUT_SECONDS,
    Api,
    TurnAttempt,
    TurnCall,
)
from sidelane_core.errors import ServiceError
from sidelane_core.parsing import parse_json_object, require_finite
from sidelane_gateway.http.context import HttpContext, RawRoute
from sidelane_gateway.http.openapi import describe_operation
from sidelane_gateway.identity import VARIABLES_HEADER
from sidelane_gateway.relays.llm_api_responses import (
    RESPONSES,
    write_anthropic_error,
    write_openai_error,
)
from sidelane_protocols.llm_api_errors import (
    build_anthropic_error,
    build_openai_error,
    build_openai_error_event,
    encode_sse_data,
    encode_sse_event,
)

# Load balancers drop a connection that is idle for a minute, and a tool may take longer.
_KEEP_ALIVE_SECONDS = 15


async def create_response(context: HttpContext) -> None:
    """OpenAI's Responses API, with Sidelane's tools run on the server."""
    await _relay_turn(context, "responses")


async def create_message(context: HttpContext) -> None:
    """Anthropic's Messages API, with Sidelane's tools run on the server."""
    await _relay_turn(context, "messages")


async def create_chat_completion(context: HttpContext) -> None:
    """OpenAI's Chat Completions API, with Sidelane's tools run on the server."""
    await _relay_turn(context, "chat_completions")


async def count_message_tokens(context: HttpContext) -> None:
    """The input tokens of a `/messages` request, including the definitions of Sidelane's tools."""
    await _relay_request(context, "messages", COUNT_TOKENS)


async def compact_response(context: HttpContext) -> None:
    """Summarise a conversation into the `input` of a new one. No tool is called."""
    await _relay_request(context, "responses", COMPACT_RESPONSE)


async def _relay_request(
    context: HttpContext, api: Api, subject: Subject[TurnCall, RawJson]
) -> None:
    call, bus = await _read_turn_call(context, api), context.gateway.runtime.bus
    with context.cancel_on_disconnect():
        reply = await bus.request(subject, call, TURN_TIMEOUT_SECONDS)
        await context.send_response(200, reply.data)


async def _relay_turn(context: HttpContext, api: Api) -> None:
    call, bus = await _read_turn_call(context, api), context.gateway.runtime.bus
    with context.cancel_on_disconnect():
        if call.body.get("stream") is not True:
            await context.send_response(
                200, (await bus.request(RUN_TURN, call, TURN_TIMEOUT_SECONDS)).data
            )
            return
        await relay_frames(context, api, bus.stream(STREAM_TURN, call, TURN_TIMEOUT_SECONDS))


async def relay_frames(context: HttpContext, api: Api, frames: AsyncGenerator[RawJson]) -> None:
    """Respond with `frames` as server-sent events, and close the generator."""
    async with aclosing(frames):
        # Until the first frame is sent, an error can still set the HTTP status.
        first_frame = await anext(frames)
        async with aclosing(_iter_chunks(context, api, first_frame.data, frames)) as chunks:
            await context.stream_response(200, chunks, b"text/event-stream; charset=utf-8")


async def _read_turn_call(context: HttpContext, api: Api) -> TurnCall:
    identity = await context.authenticate(api)
    raw_body = await context.read_body()
    body = parse_json_object(raw_body)
    require_finite(body, "invalid_request")
    variables = await context.gateway.resolve_variables(identity, body.pop("tool_variables", None))
    if api == "messages" and (betas := context.get_header(b"anthropic-beta")):
        body["betas"] = betas.replace(",", " ").split()
    return TurnCall(
        caller=identity.caller,
        api=api,
        body=body,
        variables=variables,
        attempt=_identify_attempt(context, identity.caller, raw_body),
        idempotency_key=context.get_header(b"idempotency-key"),
    )


def _identify_attempt(context: HttpContext, caller: Caller, body: bytes) -> TurnAttempt | None:
    # Both official SDKs number their attempts in this header.
    retry_count = context.get_header(b"x-stainless-retry-count")
    idempotency_key = context.headers.get(b"idempotency-key")
    if retry_count is None and not idempotency_key:
        return None
    # Keyed with the API key, which is never stored, so it cannot be used to guess a value.
    key = b"".join(context.headers.get(name, b"") for name in (b"authorization", b"x-api-key"))
    key += (caller.end_user or "").encode()
    request = idempotency_key or body + context.headers.get(VARIABLES_HEADER.lower().encode(), b"")
    fingerprint = hmac.digest(key, request, "sha256").hex()
    return TurnAttempt(
        fingerprint=fingerprint, is_retry=bool(idempotency_key) or retry_count != "0"
    )


async def _iter_chunks(
    context: HttpContext, api: Api, first_frame: bytes, frames: AsyncGenerator[RawJson]
) -> AsyncGenerator[bytes]:
    event_count = first_frame.count(b"\n\n")
    keep_alive_task = asyncio.create_task(_send_keep_alives(context))
    try:
        yield first_frame
        async for frame in frames:
            event_count += frame.data.count(b"\n\n")
            yield frame.data
    except ServiceError as error:
        if api == "messages":
            yield encode_sse_event(build_anthropic_error(error))
        elif api == "chat_completions":
            yield encode_sse_data(to_json(build_openai_error(error)))
        else:
            yield encode_sse_event(
                build_openai_error_event(error) | {"sequence_number": event_count}
            )
    finally:
        keep_alive_task.cancel()


async def _send_keep_alives(context: HttpContext) -> None:
    while True:
        await asyncio.sleep(_KEEP_ALIVE_SECONDS)
        await context.send_message(
            {"type": "http.response.body", "body": b":\n\n", "more_body": True}
        )


_TURN_BODY: dict[str, Any] = {
    "type": "object",
    "description": "The API's own fields, and these.",
    "properties": {
        "model": {"type": "string", "description": "The name of a model or of an agent."},
        "agent": {"type": "object", "description": "`name`, and `variables` for its instructions."},
        "tools": {
            "type": "array",
            "items": {"type": "object"},
            "description": "Function tools, and `{type, name}` with type `tool` or `toolset`.",
        },
        "tool_variables": {
            "type": "object",
            "additionalProperties": {"type": ["string", "number", "boolean"]},
        },
    },
}

RAW_ROUTES = [
    RawRoute(
        ["POST"],
        path,
        handler,
        write_error,
        operation=describe_operation(
            operation_id, tag="turns", body=_TURN_BODY, responses=RESPONSES
        ),
    )
    for path, handler, write_error, operation_id in (
        ("/responses", create_response, write_openai_error, "create_response_responses_post"),
        ("/responses/compact", compact_response, write_openai_error, "compact_response"),
        ("/chat/completions", create_chat_completion, write_openai_error, "create_chat_completion"),
        ("/messages", create_message, write_anthropic_error, "create_message_messages_post"),
        ("/messages/count_tokens", count_message_tokens, write_anthropic_error, "count_tokens"),
    )
]
