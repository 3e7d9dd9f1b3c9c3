"""Shared by every route that starts or lists runs."""

from collections.abc import Mapping
from typing import Any

from fastapi import Response

from sidelane_contracts.caller import Caller
from sidelane_contracts.runs import TOOL_CALL, BackgroundCall, RunFilter
from sidelane_core.errors import ServiceError
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.routing import make_json_response
from sidelane_gateway.identity import Identity
from sidelane_runs import RunClient, RunRecord
from sidelane_tools.token_exchange import reject_token_exchange

IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeated request with the same key is the same run.",
    "schema": {"type": "string"},
}


async def get_run_client(gateway: Gateway) -> RunClient:
    return await RunClient.start(gateway.runtime, gateway.tools)


async def submit_call(
    gateway: Gateway,
    identity: Identity,
    name: str,
    body: dict[str, Any],
    idempotency_key: str | None,
    public_fields: Mapping[str, object] | None = None,
    elicitation_modes: tuple[str, ...] = (),
) -> RunRecord:
    """Submit a background call of the tool `name`, after the validation of a direct call.

    The run validates again when it starts.
    """
    caller, tools = identity.caller, gateway.tools
    arguments, variables = await gateway.admit_call(
        identity, name, body.get("arguments"), body.get("tool_variables")
    )
    try:
        prepared = await tools.prepare_call(caller, name, arguments, variables)
        reject_token_exchange(tools.catalog, caller.org, prepared.tool)
    except ServiceError as error:
        tools.record_rejection(caller, name, error)
        raise
    call, runs = (
        BackgroundCall(tool=name, arguments=arguments, elicitation_modes=elicitation_modes),
        await get_run_client(gateway),
    )
    return await runs.submit_run(
        caller,
        TOOL_CALL,
        call,
        variables,
        target=name,
        idempotency_key=idempotency_key,
        public_fields=public_fields,
    )


async def build_run_page_response(gateway: Gateway, caller: Caller, filters: RunFilter) -> Response:
    """Return the runs that match `filters` and that `caller` may read."""
    page = await (await get_run_client(gateway)).list_runs(caller.org, filters, caller)
    return make_json_response(page.serialize_view())
