"""MCP's tasks extension. A task is a background call, and its id is that of the run."""

from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json, to_json

from sidelane_contracts.calls import ToolResult
from sidelane_core.errors import ServiceError
from sidelane_gateway.mcp.content_links import expose_result
from sidelane_gateway.mcp.method_table import Handler, McpExtension, Method
from sidelane_gateway.mcp.methods import encode_result, encode_tool_result
from sidelane_gateway.mcp.requests import McpRequest, RpcError, parse_call
from sidelane_gateway.mcp.session_ids import get_elicitation_modes
from sidelane_gateway.mcp.toolsets import ToolsetServer, get_raw_variables
from sidelane_gateway.run_views import get_run_client, submit_call
from sidelane_protocols.mcp import constants
from sidelane_protocols.mcp.apps import is_app_tool
from sidelane_protocols.mcp.tasks import (
    MISSING_CAPABILITY,
    TASKS_CAPABILITIES,
    has_tasks_extension,
)
from sidelane_runs import RunClient, RunRecord
from sidelane_runs.input_requests import get_input_requests, submit_responses
from sidelane_runtime.process_pool import offload_if_large
from sidelane_tools.token_exchange import find_exchanging_tool
from sidelane_tools.tool import Tool
from sidelane_validation.mcp.server import McpToolList

type _Request = McpRequest[ToolsetServer]

_OWNER_FIELD = "mcp_task_owner"
_TASK_STATE_PREFIX = "artific/task:"
_RESULT_META = {constants.SERVER_INFO_KEY: constants.IMPLEMENTATION}
_EARLY_INPUT_SECONDS = 2
_MIN_POLL_INTERVAL_MS = 250
_MAX_POLL_INTERVAL_MS = 5000


async def _call_tool_as_task(call_tool: Handler, request: _Request) -> bytes:
    """Submit the call as a run if both the client and the toolset allow a task."""
    if not _is_declared(request):
        if request.is_stateless:
            name = str(request.params.get("name"))
            member = request.server.expansion.get_member(request.identity.caller, name)
            if member and member.requires_task and _is_task_only(request, member):
                raise _make_capability_error("This tool")
        return await call_tool(request)
    call = parse_call(request.params, request.headers, request.revision)
    tool = await request.server.resolve_member(call)
    if "requestState" in request.params:
        state = request.params["requestState"]
        if isinstance(state, str) and state.startswith(_TASK_STATE_PREFIX):
            return await _continue_task(request, tool, state.removeprefix(_TASK_STATE_PREFIX))
        # It continues a call that did not start as a task.
        return await call_tool(request)
    is_task_tool = tool.requires_task or request.server.record.spec.is_task_tool(tool.name)
    # An app needs the result's `_meta`, which a run does not store.
    if not is_task_tool or is_app_tool(tool.listing):
        return await call_tool(request)
    gateway = request.context.gateway
    # Only a direct call has the caller's token.
    if find_exchanging_tool(gateway.tools.catalog, request.identity.caller.org, tool):
        return await call_tool(request)
    runs = await get_run_client(gateway)
    modes = get_elicitation_modes(request)
    try:
        body = {"arguments": call.arguments, "tool_variables": get_raw_variables(call)}
        public_fields = {_OWNER_FIELD: await _compute_owner(request, runs)}
        run = await submit_call(
            gateway, request.identity, tool.name, body, None, public_fields, modes
        )
    except ServiceError as error:
        if error.is_retryable:
            raise
        result = ToolResult.from_text(error.summary, error.code)
        return await encode_tool_result(result, request.revision)
    if modes and _is_task_only(request, tool):
        # Such a server may request input before it creates its task, and so does the toolset.
        run = await runs.wait_for_run(run, _EARLY_INPUT_SECONDS, until_suspended=True)
        if requests := get_input_requests(run):
            state = _TASK_STATE_PREFIX + run.id
            fields = {"inputRequests": requests, "requestState": state}
            return to_json({"resultType": "input_required", "_meta": _RESULT_META} | fields)
    return _encode_created_task(run, runs)


async def _continue_task(request: _Request, tool: Tool, task_id: str) -> bytes:
    """Handle the retry of a call whose run requested input before the client had its id."""
    runs, run = await find_authorized_run(request, task_id)
    if run is None or run.target != tool.name:
        raise RpcError(constants.INVALID_PARAMS, "params.requestState names no call of this tool.")
    if "inputResponses" in request.params:
        await submit_responses(runs, run, _parse_responses(request))
    return _encode_created_task(run, runs)


def _is_task_only(request: _Request, tool: Tool) -> bool:
    """Return True if the server of `tool` would reject a stateless client without the extension."""
    if not tool.requires_task:
        return False
    tool_list = request.context.gateway.runtime.registry.get_by_name(
        McpToolList, tool.ref.org, tool.ref.id
    )
    return bool(tool_list and tool_list.spec.protocol_version == constants.STATELESS_REVISION)


def _encode_created_task(run: RunRecord, runs: RunClient) -> bytes:
    return to_json(
        {"resultType": "task", "_meta": _RESULT_META} | _describe_task(run, runs, "working")
    )


async def _handle_get(request: _Request) -> bytes:
    return await encode_task(request, *await _get_authorized_run(request))


async def encode_task(request: _Request, runs: RunClient, run: RunRecord) -> bytes:
    """Encode `run` as the result of `tasks/get`."""
    if requests := get_input_requests(run):
        fields = _describe_task(run, runs, "input_required") | {"inputRequests": requests}
        return encode_result(request, fields)
    if run.is_open or run.status == "cancelled":
        status = "working" if run.is_open else "cancelled"
        return encode_result(request, _describe_task(run, runs, status))
    message = run.error.message if run.error else "The run has no result."
    if run.result:
        result = await offload_if_large(len(run.result), _parse_call_response, run.result)
        # `failed` is for JSON-RPC errors only. A tool's own error is a completed task.
        if not (run.error and run.error.code == "mcp_error"):
            task = encode_result(request, _describe_task(run, runs, "completed"))
            expansion = request.server.expansion
            if tool := expansion.snapshot.get_tool(run.target or ""):
                result = await expose_result(expansion, tool, result)
            encoded_result = await encode_tool_result(result, request.revision)
            return b'%b,"result":%b}' % (task.removesuffix(b"}"), encoded_result)
        message = result.get_text()
    error = {"code": constants.INTERNAL_ERROR, "message": message}
    failure = {"statusMessage": message, "error": error}
    return encode_result(request, _describe_task(run, runs, "failed") | failure)


async def _handle_update(request: _Request) -> bytes:
    runs, run = await _get_authorized_run(request)
    await submit_responses(runs, run, _parse_responses(request))
    return encode_result(request, {})


def _parse_responses(request: _Request) -> dict[str, Any]:
    responses = request.params.get("inputResponses")
    if not isinstance(responses, dict):
        raise RpcError(constants.INVALID_PARAMS, "params.inputResponses must be an object.")
    return responses


async def _handle_cancel(request: _Request) -> bytes:
    runs, run = await _get_authorized_run(request)
    await runs.cancel_run(run)
    return encode_result(request, {})


def _is_declared(request: _Request) -> bool:
    return request.is_stateless and has_tasks_extension(request.client_capabilities)


def require_tasks_extension(request: _Request, feature: str) -> None:
    if not _is_declared(request):
        raise _make_capability_error(feature)


def _make_capability_error(feature: str) -> RpcError:
    message = f"{feature} requires the tasks extension in the client's capabilities."
    return RpcError(MISSING_CAPABILITY, message, 400, {"requiredCapabilities": TASKS_CAPABILITIES})


async def _get_authorized_run(request: _Request) -> tuple[RunClient, RunRecord]:
    require_tasks_extension(request, request.method)
    task_id = request.params.get("taskId")
    if not isinstance(task_id, str):
        raise RpcError(constants.INVALID_PARAMS, "params.taskId must be a string.")
    request.check_name_header(task_id)
    runs, run = await find_authorized_run(request, task_id)
    if run is None:
        raise RpcError(constants.INVALID_PARAMS, "Unknown task: params.taskId names no task.")
    return runs, run


async def find_authorized_run(
    request: _Request, task_id: str
) -> tuple[RunClient, RunRecord | None]:
    """Return the run `task_id`, if this caller created it and may still call its tool."""
    caller, runs = request.identity.caller, await get_run_client(request.context.gateway)
    run = await runs.get_run(caller.org, task_id)
    if not (
        run
        and caller.is_owner(run.key, run.end_user)
        and run.target in request.server.expansion.names.values()
        and caller.can_call_tool(run.target or "")
        and run.public_fields.get(_OWNER_FIELD) == to_json(await _compute_owner(request, runs))
    ):
        return runs, None
    return runs, run


async def _compute_owner(request: _Request, runs: RunClient) -> str:
    """Identify the toolset and the key's bound values, which an edit of the key can replace."""
    identity, toolset_id = request.identity, request.server.record.id
    bound_variables = await request.context.gateway.get_bound_variables(identity)
    if not bound_variables:
        return toolset_id
    caller = identity.caller
    return await runs.encryptor.compute_digest(caller.org, caller.key, toolset_id, bound_variables)


def _describe_task(run: RunRecord, runs: RunClient, status: str) -> dict[str, Any]:
    age_ms = ((run.ended_at or datetime.now(UTC)) - run.created_at).total_seconds() * 1000
    return {
        "taskId": run.id,
        "status": status,
        "createdAt": run.created_at,
        "lastUpdatedAt": run.ended_at or run.started_at or run.created_at,
        # `ttlMs` counts from creation, and retention from the end of the run.
        "ttlMs": int(age_ms + runs.settings.run_retention_days * 86_400_000),
        "pollIntervalMs": int(min(max(age_ms / 10, _MIN_POLL_INTERVAL_MS), _MAX_POLL_INTERVAL_MS)),
    }


def _parse_call_response(body: bytes) -> ToolResult:
    """The inverse of `encode_call_response`."""
    response = from_json(body)
    structured = response["structured_content"]
    return ToolResult(
        content=to_json(response["content"]),
        structured=None if structured is None else to_json(structured),
        error="tool_error" if response["is_error"] else None,
        headers=response.get("response_headers"),
    )


_HANDLERS = {
    "tasks/get": _handle_get,
    "tasks/update": _handle_update,
    "tasks/cancel": _handle_cancel,
}
EXTENSION = McpExtension(
    methods={
        name: Method(handler, revisions=(constants.STATELESS_REVISION,))
        for name, handler in _HANDLERS.items()
    },
    get_capabilities=lambda request: TASKS_CAPABILITIES if request.is_stateless else {},
    middleware={"tools/call": _call_tool_as_task},
)
