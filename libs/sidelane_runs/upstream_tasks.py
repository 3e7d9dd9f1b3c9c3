"""Cancels the upstream MCP task of a cancelled run, which has no worker while it awaits input."""

import logging

from pydantic_core import from_json

from sidelane_contracts.calls import ToolCall
from sidelane_contracts.mcp_interaction import CANCEL_UPSTREAM_TASK, InputRound, InteractiveCall
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_runs.chunk_store import RunValueStore, encode_field_name
from sidelane_runs.documents import RunDocument
from sidelane_runs.encryption import get_encryption_context
from sidelane_runs.models import RunRecord
from sidelane_runtime.lifecycle import Runtime

log = logging.getLogger(__name__)

# A stored name: the progress entry with the encrypted request for `CANCEL_UPSTREAM_TASK`.
_ENTRY = "upstream_cancellation"
_TIMEOUT_SECONDS = 5


async def seal_cancellation(
    runtime: Runtime, run: RunRecord, call: ToolCall, state: str | None
) -> dict[str, str]:
    """Return the progress entry for `cancel_upstream_task`. `state` is the call's requestState."""
    request = InteractiveCall(
        call=call.model_copy(update={"arguments": {}}), responses=InputRound(state=state)
    )
    plaintexts = {_ENTRY: Secret(request.to_wire().decode())}
    return await runtime.vault.seal_secrets(run.org, get_encryption_context(run.id), plaintexts)


async def cancel_upstream_task(runtime: Runtime, store: RunValueStore, run: RunDocument) -> None:
    """Send the request in the progress of `run`, if it has one. A failure is only logged."""
    value_ref = run.get("progress", {}).get(encode_field_name(_ENTRY))
    if value_ref is None:
        return
    run_id = run["_id"]
    try:
        path = f"progress.{encode_field_name(_ENTRY)}"
        sealed = {_ENTRY: from_json(await store.load_value(run, path, value_ref))}
        opened = await runtime.vault.open_secrets(
            run["org"], get_encryption_context(run_id), sealed
        )
        request = InteractiveCall.from_wire(opened[_ENTRY].reveal().encode())
        await runtime.bus.request(CANCEL_UPSTREAM_TASK, request, _TIMEOUT_SECONDS)
    except ServiceError as error:
        log.warning("the upstream task of %s was not cancelled: %s", run_id, error.code)
