"""Tasks: tool calls that a model starts in the background and polls later."""

import asyncio
from functools import partial
from typing import Any

from pydantic_core import from_json

from sidelane_contracts.calls import ToolResult
from sidelane_contracts.runs import TOOL_CALL
from sidelane_core.errors import ServiceError
from sidelane_core.masking.plain_values import build_value_masker
from sidelane_runs import RunClient, RunRecord
from sidelane_tools.header_masking import mask_headers
from sidelane_tools.run_submission import submit_task
from sidelane_tools.token_exchange import reject_token_exchange
from sidelane_tools.tool import Tool
from sidelane_tools.tool_search import ARGUMENTS_PROPERTY, TOOL_PROPERTY, build_object_schema
from sidelane_turns.builtin_tools.tool_search import find_target, resolve_target
from sidelane_turns.conversation import Json, drop_none
from sidelane_turns.tool_executor import ToolExecutor, TurnTool
from sidelane_turns.tool_normalization import get_block_text, is_serialization_of
from sidelane_validation.agent import CANCEL_TASK, GET_TASK, START_TASK

_ID_PROPERTY = {"id": {"type": "string", "description": f"The id that {START_TASK} gave."}}
_WAIT_SCHEMA = {"type": "number", "minimum": 0, "maximum": 60, "default": 10}


def create_task_tools(runs: RunClient) -> dict[str, TurnTool]:
    return {
        START_TASK: TurnTool(
            "Start a tool or an agent in the background, and get the task's id at once.",
            build_object_schema(TOOL_PROPERTY, ARGUMENTS_PROPERTY),
            partial(_start_task, runs),
            idempotent=False,
            find_target=find_target,
        ),
        GET_TASK: TurnTool(
            "Get a task's status, and its result once it has ended. Waits a while for that.",
            build_object_schema(_ID_PROPERTY, {"wait_seconds": _WAIT_SCHEMA}),
            partial(_get_task, runs),
        ),
        CANCEL_TASK: TurnTool(
            "Stop a task.",
            build_object_schema(_ID_PROPERTY),
            partial(_cancel_task, runs),
            read_only=False,
        ),
    }


async def _start_task(runs: RunClient, executor: ToolExecutor, request: Json) -> ToolResult:
    name, arguments = resolve_target(executor, request)
    if name in executor.turn_tools:
        raise ServiceError("invalid_arguments", f"{name} cannot run as a task. Call it directly.")
    tool = executor.get_exposed_tool(name)
    await executor.tools.prepare_call(executor.caller, tool, arguments, executor.variables)
    reject_token_exchange(executor.tools.catalog, executor.caller.org, tool)
    executor.consume_fan_out()
    run = await asyncio.shield(_submit_run(runs, executor, tool, arguments))
    return _build_task_report(executor, run)


async def _submit_run(
    runs: RunClient, executor: ToolExecutor, tool: Tool, arguments: Json
) -> RunRecord:
    """Submit `tool`, then recheck the parent: a cancellation during the insert misses the task."""
    caller = executor.caller
    run = await submit_task(runs, caller, tool, arguments, executor.variables, parent=caller.parent)
    executor.task_ids.add(run.id)
    parent = await runs.get_run(caller.org, caller.parent or "")
    return await runs.cancel_run(run) if parent and parent.status == "cancelled" else run


async def _get_task(runs: RunClient, executor: ToolExecutor, request: Json) -> ToolResult:
    run = await _get_visible_run(runs, executor, request["id"])
    if run.is_open:
        run = await runs.wait_for_run(run, request.get("wait_seconds", _WAIT_SCHEMA["default"]))
    return _build_task_report(executor, run)


async def _cancel_task(runs: RunClient, executor: ToolExecutor, request: Json) -> ToolResult:
    return _build_task_report(
        executor, await runs.cancel_run(await _get_visible_run(runs, executor, request["id"]))
    )


async def _get_visible_run(runs: RunClient, executor: ToolExecutor, task_id: str) -> RunRecord:
    """Return the run `task_id` if this conversation started it. One key serves many customers."""
    run = await runs.get_run(executor.caller.org, task_id) if task_id in executor.task_ids else None
    if run is None:
        raise ServiceError("not_found", "This conversation has no task with that id.")
    return run


def _extract_result(run: RunRecord, result: Any) -> object:
    if result is None or run.kind != TOOL_CALL.name:
        return result
    texts, structured = list(map(get_block_text, result["content"])), result["structured_content"]
    if structured is None:
        return "\n".join(texts)
    if not any(texts) or is_serialization_of(texts, structured):
        return structured
    return {"text": "\n".join(texts), "structured_content": structured}


def _build_task_report(executor: ToolExecutor, run: RunRecord) -> ToolResult:
    error = run.error._asdict() if run.error else None
    result = from_json(run.result or "null")
    report = drop_none(
        id=run.id, status=run.status, error=error, result=_extract_result(run, result)
    )
    # The task received only the variables that it declares, so it could not mask the others.
    masker = executor.tools.build_masker(executor.caller.org, executor.variables)
    report = masker.mask_json(report)
    value_masker = build_value_masker(executor.variables.reveal().items())
    if run.kind == TOOL_CALL.name and result and (headers := result.get("response_headers")):
        tool = executor.tools.catalog.get_snapshot(run.org).get_tool(run.target or "")
        argument_names = tool.parameters.names if tool else ()
        report["response_headers"] = mask_headers(headers, value_masker, argument_names)
    if run.error and "result" in report:
        report["result"] = value_masker.mask_json(report["result"])
    return ToolResult.from_value(report)
