"""`notifications/tasks` for the `taskIds` of a `subscriptions/listen` request."""

from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import replace

from pydantic_core import from_json
from pymongo.errors import PyMongoError

from sidelane_gateway.mcp.requests import McpRequest, RpcError
from sidelane_gateway.mcp.subscriptions.streams import ClientStream
from sidelane_gateway.mcp.tasks import encode_task, find_authorized_run, require_tasks_extension
from sidelane_gateway.mcp.toolsets import ToolsetServer
from sidelane_gateway.run_views import get_run_client
from sidelane_protocols.mcp import constants
from sidelane_protocols.mcp.content_methods import Json
from sidelane_protocols.mcp.tasks import TASK_IDS_FIELD, TASK_NOTIFICATION
from sidelane_runs import RunRecord
from sidelane_runs.input_requests import get_input_requests
from sidelane_runtime.change_notifier import RECONCILE_INTERVAL_SECONDS, wait_for_change

_MAX_TASK_IDS = 100


@asynccontextmanager
async def watch_tasks(
    stream: ClientStream, request: McpRequest[ToolsetServer]
) -> AsyncIterator[list[str]]:
    """Report the current state and each change of the caller's tasks. Yield their ids."""
    lookups = [await find_authorized_run(request, task_id) for task_id in _parse_task_ids(request)]
    task_ids = [run.id for _, run in lookups if run]
    if not task_ids:
        yield []
        return

    async def describe_task(task_id: str) -> Json | None:
        # The key and the toolset may have changed since the request.
        server = ToolsetServer(request.context.gateway, stream.identity, stream.get_expansion())
        current = replace(request, server=server, identity=stream.identity)
        runs, run = await find_authorized_run(current, task_id)
        if run is None:
            return None
        task: Json = from_json(await encode_task(current, runs, run))
        del task["resultType"], task["_meta"]
        return task

    stream.describe_task = describe_task
    reporter = request.context.gateway.runtime.tasks.spawn(_report_changes(stream, task_ids))
    try:
        yield task_ids
    finally:
        reporter.cancel()


async def _report_changes(stream: ClientStream, task_ids: list[str]) -> None:
    runs = await get_run_client(stream.context.gateway)
    signatures: dict[str, Hashable] = dict.fromkeys(task_ids)

    async def check_tasks() -> None:
        states = await runs.get_states(list(signatures))
        for task_id, previous in list(signatures.items()):
            status = states[task_id].status if task_id in states else None
            if status in ("queued", "running") and previous == ():
                continue
            run = await runs.get_run(stream.toolset.org, task_id)
            if run and (signature := _get_signature(run)) != previous:
                signatures[task_id] = signature
                stream.add_event(TASK_NOTIFICATION, task_id)
            if not (run and run.is_open):
                del signatures[task_id]

    while signatures:
        with runs.waiters.watch_runs(*signatures, until_suspended=True) as has_changed:
            try:
                await check_tasks()
                # `RunWaiters` reconciles ends and suspensions, but not resumptions.
                needs_recheck = any(signatures.values())
            except PyMongoError:
                needs_recheck = True
            if signatures:
                timeout_seconds = RECONCILE_INTERVAL_SECONDS if needs_recheck else None
                await wait_for_change(has_changed, timeout_seconds)


def _get_signature(run: RunRecord) -> Hashable:
    """Return a value that changes with the task's state. It is `()` while the task is working."""
    return tuple(get_input_requests(run)) if run.is_open else run.status


def _parse_task_ids(request: McpRequest[ToolsetServer]) -> list[str]:
    if (task_ids := request.params["notifications"].get(TASK_IDS_FIELD)) is None:
        return []
    field = f"params.notifications.{TASK_IDS_FIELD}"
    require_tasks_extension(request, field)
    if not (
        isinstance(task_ids, list)
        and len(task_ids) <= _MAX_TASK_IDS
        and all(isinstance(task_id, str) for task_id in task_ids)
    ):
        message = f"{field} must be an array of at most {_MAX_TASK_IDS} strings."
        raise RpcError(constants.INVALID_PARAMS, message)
    return list(dict.fromkeys(task_ids))
