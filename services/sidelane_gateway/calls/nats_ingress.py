"""Tool calls from other services, as CloudEvents on NATS."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from sidelane_contracts.call_api import encode_call_response
from sidelane_contracts.nats_ingress import (
    STATUS_HEADER,
    TOOL_CALL_INGRESS_SUBJECT,
    BusCall,
    CloudEventEnvelope,
)
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.parsing import parse_json_object, parse_model
from sidelane_gateway.calls.rest import is_background_call
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.context import JSON, PROBLEM_JSON, encode_problem_details
from sidelane_gateway.http.conversations import CONVERSATION_HEADER, join_conversation
from sidelane_gateway.identity import END_USER_HEADER, VARIABLES_HEADER, Identity
from sidelane_gateway.limits.admission import make_overload_error
from sidelane_gateway.run_views import submit_call
from sidelane_runtime.errors import to_service_error
from sidelane_runtime.telemetry.tracing import Span

log = logging.getLogger(__name__)

_FIELDS = frozenset(BusCall.model_fields)
_RESERVED_HEADER_BYTES = 512
_MESSAGES_PER_ITERATION = 64
_MAX_PENDING_MESSAGES = 4096
# Reply subjects that a caller may not use. NATS accounts enforce this too, if configured.
_RESERVED_SUBJECT_PREFIXES = ("sidelane.", "$")


@asynccontextmanager
async def serve_nats_ingress(gateway: Gateway) -> AsyncIterator[None]:
    runtime = gateway.runtime
    active_tasks: set[asyncio.Task[None]] = set()
    message_count = 0

    async def accept_message(message: Msg) -> None:
        if message.reply.startswith(_RESERVED_SUBJECT_PREFIXES):
            log.warning("dropped a call whose reply subject is one of Sidelane's own")
        elif await has_capacity():
            task = runtime.tasks.spawn(_handle_message(gateway, message))
            active_tasks.add(task)
            task.add_done_callback(active_tasks.discard)
        else:
            error = make_overload_error()
            await _send_reply(gateway, message, error.status, encode_problem_details(error), {})

    async def has_capacity() -> bool:
        """Bound the messages that wait for authentication, which precedes admission."""
        nonlocal message_count
        # The subscription does not yield during a burst, so the tasks would only accumulate.
        if (message_count := message_count + 1) % _MESSAGES_PER_ITERATION == 0:
            await asyncio.sleep(0)
        return len(active_tasks) < runtime.settings.max_in_flight + _MAX_PENDING_MESSAGES

    subscriptions = [
        await runtime.bus.nats.subscribe(subject, "replicas", accept_message)
        for subject in (TOOL_CALL_INGRESS_SUBJECT, f"{TOOL_CALL_INGRESS_SUBJECT}.*")
    ]

    async def stop_ingress() -> None:
        with suppress(NatsError, TimeoutError):
            await asyncio.wait_for(
                asyncio.gather(*(subscription.drain() for subscription in subscriptions)), 2
            )
        if active_tasks:
            await asyncio.wait(active_tasks, timeout=runtime.settings.drain_seconds)

    runtime.before_stop.append(stop_ingress)
    yield


async def _handle_message(gateway: Gateway, message: Msg) -> None:
    headers = {name.lower(): value for name, value in (message.headers or {}).items()}
    extra_headers: dict[str, str] = {}
    try:
        identity = await _authenticate_message(gateway, message.subject, headers)
        async with gateway.admission.admit_request(identity.caller.org, delays_rejection=False):
            gateway.admit_identity(identity)
            envelope, data = _parse_event(headers, message.data)
            parent = envelope.traceparent or headers.get("traceparent")
            with Span(f"process {TOOL_CALL_INGRESS_SUBJECT}", "server", parent) as span:
                extra_headers["x-trace-id"] = span.trace_id
                status, body = await _execute_call(gateway, identity, envelope, data, span.trace_id)
        if len(body) > gateway.runtime.bus.nats.max_payload - _RESERVED_HEADER_BYTES:
            text = "The tool ran, but its result does not fit in a NATS message. Use REST for it."
            raise ServiceError("too_large", text)
    except Exception as error:
        service_error = to_service_error(error)
        if service_error is not error:
            log.exception("a call from the bus failed")
        status, body = service_error.status, encode_problem_details(service_error)
        if service_error.retry_after:
            extra_headers["Retry-After"] = str(service_error.retry_after)
    await _send_reply(gateway, message, status, body, extra_headers)


async def _authenticate_message(
    gateway: Gateway, subject: str, headers: dict[str, str]
) -> Identity:
    authorization_parts = headers.get("authorization", "").split()
    identity = await gateway.identify_credential(
        authorization_parts[-1] if authorization_parts else headers.get("x-api-key"), "bus"
    )
    if subject not in (
        TOOL_CALL_INGRESS_SUBJECT,
        f"{TOOL_CALL_INGRESS_SUBJECT}.{identity.caller.org}",
    ):
        raise ServiceError(
            "forbidden", "This key does not belong to the organisation of this NATS account."
        )
    identity = await gateway.apply_headers(
        identity, headers.get(END_USER_HEADER.lower()), headers.get(VARIABLES_HEADER.lower())
    )
    return join_conversation(identity, headers.get(CONVERSATION_HEADER.lower()))


def _parse_event(headers: dict[str, str], body: bytes) -> tuple[CloudEventEnvelope, object]:
    """Parse a CloudEvent. In binary mode, `headers` has the attributes and `body` the data."""
    event = parse_json_object(body)
    if "ce-specversion" not in headers:
        return parse_model(CloudEventEnvelope, event), event.get("data")
    attributes = {name[3:]: value for name, value in headers.items() if name.startswith("ce-")}
    return parse_model(CloudEventEnvelope, attributes), event


async def _execute_call(
    gateway: Gateway, identity: Identity, envelope: CloudEventEnvelope, data: object, trace_id: str
) -> tuple[int, bytes]:
    if not isinstance(data, dict) or not isinstance(tool := data.get("tool"), str):
        raise make_validation_error("data", "The event's data must be an object that names a tool.")
    if is_background_call(data, _FIELDS, "data"):
        key = f"{len(envelope.source)} {envelope.source} {envelope.id}"
        run = await submit_call(gateway, identity, tool, data, key)
        return 202, run.serialize_view()
    result = await gateway.call_tool(
        identity, tool, data.get("arguments"), data.get("tool_variables")
    )
    return 200, encode_call_response(tool, result, trace_id)


async def _send_reply(
    gateway: Gateway, message: Msg, status: int, body: bytes, extra_headers: dict[str, str]
) -> None:
    """Reply to `message`. `Msg.respond` would echo the request's headers, including the key."""
    content_type = (JSON if status < 400 else PROBLEM_JSON).decode()
    headers = {"content-type": content_type, STATUS_HEADER: str(status), **extra_headers}
    if message.reply:
        with suppress(NatsError):
            await gateway.runtime.bus.nats.publish(message.reply, body, headers=headers)
