"""`POST /tools/{name}/call`."""

from collections.abc import Collection
from typing import Any

from sidelane_contracts.call_api import CallReply, CallRequest, encode_call_response
from sidelane_contracts.run_api import RunView
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.parsing import parse_json_object
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.context import HttpContext, RawRoute
from sidelane_gateway.http.openapi import describe_json, describe_operation
from sidelane_gateway.identity import Identity
from sidelane_gateway.run_views import IDEMPOTENCY_KEY, get_run_client, submit_call
from sidelane_runs.approvals import wait_for_end_or_approval
from sidelane_tools.approvals.errors import make_pending_error

_FIELDS = frozenset(CallRequest.model_fields)


async def call_tool(context: HttpContext, name: str) -> None:
    """Call a tool. A failure of the tool itself is a 200 with `is_error`."""
    identity = await context.authenticate()
    body = parse_json_object(await context.read_body())
    idempotency_key = context.get_header(b"idempotency-key")
    if is_background_call(body, _FIELDS, "body"):
        run = await submit_call(context.gateway, identity, name, body, idempotency_key)
        await context.send_response(
            202, run.serialize_view(), headers=[(b"location", f"/runs/{run.id}".encode())]
        )
        return
    with context.cancel_on_disconnect():
        if idempotency_key is None:
            result = await context.gateway.call_tool(
                identity, name, body.get("arguments"), body.get("tool_variables")
            )
            response_body = encode_call_response(name, result, context.span.trace_id)
        else:
            response_body = await _call_as_run(
                context.gateway, identity, name, body, idempotency_key
            )
    await context.send_response(200, response_body)


def is_background_call(body: dict[str, Any], fields: Collection[str], field_name: str) -> bool:
    if body.keys() - fields:
        raise make_validation_error(
            field_name, f"The {field_name} may contain only {', '.join(sorted(fields))}."
        )
    background = body.get("background")
    if background is not None and not isinstance(background, bool):
        raise make_validation_error("background", "background must be true or false.")
    return background is True


async def _call_as_run(
    gateway: Gateway, identity: Identity, name: str, body: dict[str, Any], idempotency_key: str
) -> bytes:
    """Execute the call as a stored run, so that a retry with `idempotency_key` finds it."""
    run, runs = (
        await submit_call(gateway, identity, name, body, idempotency_key),
        await get_run_client(gateway),
    )
    tool = await gateway.tools.resolve_tool(identity.caller, name)
    run, approval = await wait_for_end_or_approval(runs, run, tool.timeout + 10)
    if approval:
        raise make_pending_error(approval)
    if run.result:
        return run.result
    if run.is_open:
        raise ServiceError(
            "timeout", f"The run {run.id} has not ended. Retry with the same Idempotency-Key."
        )
    if run.error and run.error.code == "policy_denied":
        raise ServiceError("policy_denied", run.error.message)
    cause = run.error.message if run.error else "It was cancelled."
    is_outcome_unknown = run.error is not None and run.error.code == "outcome_unknown"
    raise ServiceError(
        "outcome_unknown" if is_outcome_unknown else "conflict", f"The run {run.id} ended. {cause}"
    )


CALL_ROUTE = RawRoute(
    ["POST"],
    "/tools/{name}/call",
    call_tool,
    operation=describe_operation(
        "call_tool_tools__name__call_post",
        tag="tools",
        body=CallRequest,
        parameters=[IDEMPOTENCY_KEY],
        responses={
            "200": describe_json(CallReply),
            "202": {"description": "With `background`: the run.", **describe_json(RunView)},
        },
    ),
)
