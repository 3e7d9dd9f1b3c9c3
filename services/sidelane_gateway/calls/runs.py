"""`/runs`: work that outlives its request."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Query, Response

from sidelane_contracts.run_api import RunList, RunView
from sidelane_contracts.runs import RunFilter
from sidelane_core.errors import ServiceError
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.dependencies import AnyCaller, GatewayDep
from sidelane_gateway.http.routing import create_router, make_json_response
from sidelane_gateway.run_views import build_run_page_response, get_run_client

router = create_router(prefix="/runs", tags=["runs"])


@asynccontextmanager
async def start_run_client(gateway: Gateway) -> AsyncIterator[None]:
    await get_run_client(gateway)
    yield


@router.get("", operation_id="list_runs_runs_get", response_model=RunList)
async def list_runs(
    gateway: GatewayDep, caller: AnyCaller, filters: Annotated[RunFilter, Query()]
) -> Response:
    """Newest first."""
    return await build_run_page_response(gateway, caller, filters)


@router.get("/{run_id}", operation_id="read_run_runs__run_id__get", response_model=RunView)
async def read_run(
    gateway: GatewayDep,
    caller: AnyCaller,
    run_id: str,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for its end.")] = 0,
) -> Response:
    runs = await get_run_client(gateway)
    run = await runs.get_authorized_run(caller, run_id)
    return make_json_response(
        (await runs.wait_for_run(run, wait) if wait and run.is_open else run).serialize_view()
    )


@router.post(
    "/{run_id}/cancel", operation_id="cancel_run_runs__run_id__cancel_post", response_model=RunView
)
async def cancel_run(gateway: GatewayDep, caller: AnyCaller, run_id: str) -> Response:
    """Stop a run, and those that it started. Another key's run needs the scope `manage`."""
    runs = await get_run_client(gateway)
    run = await runs.get_authorized_run(caller, run_id)
    if not caller.is_owner(run.key, run.end_user):
        caller.require_scope("manage")
    run = await runs.cancel_run(run)
    if run.is_open:
        raise ServiceError("conflict", "This run cannot be cancelled after it has started.")
    return make_json_response(run.serialize_view())
