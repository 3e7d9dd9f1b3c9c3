"""`/schedules`. The scheduler stores them; the gateway checks the scope and relays."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import Header, Query, Response
from pydantic import BaseModel, Field
from pydantic_core import from_json, to_json

from sidelane_contracts import schedules as contract
from sidelane_contracts.base import RawJson
from sidelane_contracts.caller import Caller
from sidelane_contracts.run_api import RunList, RunView
from sidelane_contracts.runs import RunFilter
from sidelane_core.sensitive_values import Secret
from sidelane_gateway.crud.routes import IfMatch
from sidelane_gateway.http.dependencies import GatewayDep, Manager, Page
from sidelane_gateway.http.routing import BodyOptions, create_router, make_json_response
from sidelane_gateway.run_views import build_run_page_response


class ScheduleOwner(BaseModel):
    type: Literal["user", "key"]
    name: str | None = Field(description="Null for a key that was revoked.")
    exists: bool = Field(description="False after the user was deleted or the key was revoked.")


class ScheduleView(contract.Schedule):
    id: str
    version: int
    kind: str = Field(description="Of the request, such as `tool`.")
    key: str | None = Field(description="The key whose permissions its runs have.")
    user: str | None
    end_user: str | None = Field(description="The digest of the end user that its runs belong to.")
    runs_as: ScheduleOwner = Field(description="Whose permissions its runs use.")
    tool_variable_secrets: dict[str, dict[str, bool]]
    managed_by: str | None = Field(description="The set that declares it, in `/apply`.")
    next_run_at: datetime | None
    last_run_id: str | None
    created_at: datetime
    updated_at: datetime


class ScheduleList(BaseModel):
    data: list[ScheduleView]
    next_cursor: str | None


router = create_router(prefix="/schedules", tags=["schedules"])

_PATCH = {"type": "object", "description": "Any fields of Schedule, or `tool_variable_secrets`."}
# The scheduler validates both bodies.
ScheduleBody = Annotated[dict[str, Any], BodyOptions(schema=contract.Schedule)]
SchedulePatchBody = Annotated[dict[str, Any], BodyOptions(schema=_PATCH)]


@router.post(
    "", operation_id="create_schedule_schedules_post", status_code=201, response_model=ScheduleView
)
async def create_schedule(gateway: GatewayDep, caller: Manager, body: ScheduleBody) -> Response:
    request = contract.NewSchedule(asker=_build_requester(caller), body=_wrap_as_secret(body))
    return _make_response_with_etag(
        await gateway.runtime.bus.request(contract.CREATE_SCHEDULE, request), 201
    )


@router.get("", operation_id="list_schedules_schedules_get", response_model=ScheduleList)
async def list_schedules(gateway: GatewayDep, caller: Manager, page: Page) -> Response:
    query = contract.ScheduleQuery(
        asker=_build_requester(caller), limit=page.limit, cursor=page.cursor
    )
    return make_json_response(
        (await gateway.runtime.bus.request(contract.LIST_SCHEDULES, query)).data
    )


@router.get("/{ref}", operation_id="read_schedule_schedules__ref__get", response_model=ScheduleView)
async def read_schedule(gateway: GatewayDep, caller: Manager, ref: str) -> Response:
    request = contract.ScheduleRef(asker=_build_requester(caller), ref=ref)
    return _make_response_with_etag(
        await gateway.runtime.bus.request(contract.READ_SCHEDULE, request)
    )


@router.patch(
    "/{ref}", operation_id="update_schedule_schedules__ref__patch", response_model=ScheduleView
)
async def update_schedule(
    gateway: GatewayDep,
    caller: Manager,
    ref: str,
    body: SchedulePatchBody,
    if_match: IfMatch = None,
) -> Response:
    """`{"enabled": false}` pauses it."""
    edit = contract.ScheduleEdit(
        asker=_build_requester(caller), ref=ref, if_match=if_match, body=_wrap_as_secret(body)
    )
    return _make_response_with_etag(
        await gateway.runtime.bus.request(contract.UPDATE_SCHEDULE, edit)
    )


@router.delete("/{ref}", operation_id="delete_schedule_schedules__ref__delete", status_code=204)
async def delete_schedule(
    gateway: GatewayDep, caller: Manager, ref: str, if_match: IfMatch = None
) -> None:
    request = contract.ScheduleRef(asker=_build_requester(caller), ref=ref, if_match=if_match)
    await gateway.runtime.bus.request(contract.DELETE_SCHEDULE, request)


@router.post(
    "/{ref}/runs",
    operation_id="run_schedule_now_schedules__ref__runs_post",
    status_code=202,
    response_model=RunView,
)
async def run_schedule_now(
    gateway: GatewayDep,
    caller: Manager,
    ref: str,
    idempotency_key: Annotated[str | None, Header(max_length=512)] = None,
) -> Response:
    """Trigger the schedule now, even if it is paused. `next_run_at` does not change."""
    request = contract.TriggerScheduleRequest(
        asker=_build_requester(caller), ref=ref, idempotency_key=idempotency_key
    )
    run = await gateway.runtime.bus.request(contract.RUN_SCHEDULE, request)
    return make_json_response(run.data, 202)


@router.get(
    "/{ref}/runs",
    operation_id="list_schedule_runs_schedules__ref__runs_get",
    response_model=RunList,
)
async def list_schedule_runs(
    gateway: GatewayDep, caller: Manager, ref: str, filters: Annotated[RunFilter, Query()]
) -> Response:
    request = contract.ScheduleRef(asker=_build_requester(caller), ref=ref)
    schedule = from_json((await gateway.runtime.bus.request(contract.READ_SCHEDULE, request)).data)
    return await build_run_page_response(
        gateway, caller, filters.model_copy(update={"schedule": schedule["id"]})
    )


def _build_requester(caller: Caller) -> contract.ScheduleRequester:
    return contract.ScheduleRequester(
        org=caller.org, key=caller.key, user=caller.user, end_user=caller.end_user
    )


def _wrap_as_secret(body: dict[str, Any]) -> Secret:
    return Secret(to_json(body).decode())


def _make_response_with_etag(view: RawJson, status: int = 200) -> Response:
    response = make_json_response(view.data, status)
    response.headers["etag"] = f'"{from_json(view.data)["version"]}"'
    return response
