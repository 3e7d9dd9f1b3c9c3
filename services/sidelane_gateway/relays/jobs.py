"""`/api/v2`: jobs, schedules and stored jobs. Each route is one operation of the forms service."""

from collections.abc import AsyncIterator
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import Depends, Path, Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from sidelane_contracts.calls import ToolResult
from sidelane_contracts.forms import CALL_FORM_API, FORM_TIMEOUT_SECONDS, FormToolCall
from sidelane_contracts.forms_api.operations import (
    API_OPERATIONS,
    API_PREFIX,
    READ_OUTPUT,
    ApiOperation,
)
from sidelane_contracts.forms_api.responses import JsonObject
from sidelane_core.errors import ServiceError
from sidelane_core.parsing import parse_json_object
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.context import HttpContext, build_error_headers
from sidelane_gateway.http.dependencies import Authenticated, HttpContextDep
from sidelane_gateway.http.openapi import register_schema
from sidelane_gateway.http.routing import create_router
from sidelane_gateway.identity import Identity
from sidelane_gateway.relays.uploads import upload_file

_STATUS_BY_CODE = {
    "invalid_request": 400,
    "access_denied": 403,
    "not_found": 404,
    "conflict": 409,
    "payload_mismatch": 409,
    "internal_error": 500,
}

# Text, because the forms service validates it and reports an invalid id as a 400.
PathId = Annotated[str, Path(alias="id")]


async def call_forms(
    gateway: Gateway,
    identity: Identity,
    operation: str,
    arguments: dict[str, Any],
    *,
    as_agent: bool = False,
    idempotency_key: str | None = None,
) -> ToolResult:
    """`operation` names a form tool, which takes files and wizards here, or an `ApiOperation`."""
    identity.caller.require_scope("call")
    variables = await gateway.resolve_variables(identity, arguments.pop("tool_variables", None))
    call = FormToolCall(
        caller=identity.caller,
        tool=operation,
        arguments=arguments,
        variables=variables,
        as_agent=as_agent,
        idempotency_key=idempotency_key,
    )
    return await gateway.runtime.bus.request(CALL_FORM_API, call, FORM_TIMEOUT_SECONDS)


class OperationRelay:
    """Forwards the query and the body of one authenticated request as an operation's arguments."""

    def __init__(self, context: HttpContext, identity: Identity) -> None:
        self._context = context
        self._identity = identity

    async def call_operation(
        self, name: str, path_arguments: dict[str, str], *, as_agent: bool = False
    ) -> Any:
        """Call the operation `name`. Return its result's value, or an error `Response`."""
        context = self._context
        query = dict(parse_qsl(context.scope["query_string"].decode("latin-1")))
        result = await call_forms(
            context.gateway,
            self._identity,
            name,
            query | parse_json_object(await context.read_body()) | path_arguments,
            as_agent=as_agent,
            idempotency_key=context.get_header(b"idempotency-key"),
        )
        return _build_error_response(result) if result.is_error else result.get_value()


async def _create_relay(context: HttpContextDep, identity: Authenticated) -> OperationRelay:
    return OperationRelay(context, identity)


RelayDep = Annotated[OperationRelay, Depends(_create_relay)]


def _build_error_response(result: ToolResult) -> Response:
    details = result.get_value()
    body = {"error": details.pop("message"), "code": details.pop("code"), "details": details}
    status = _STATUS_BY_CODE.get(body["code"], 422)
    return Response(to_json(body), status, media_type="application/json")


async def _write_error(context: HttpContext, error: ServiceError) -> None:
    field_errors = [problem.serialize() for problem in error.field_errors]
    details = {"errors": field_errors, **error.extensions}
    body = to_json({"error": error.summary, "code": error.code, "details": details})
    await context.send_response(error.status, body, headers=build_error_headers(error))


def _describe_body(schema: dict[str, Any], media_type: str = "application/json") -> dict[str, Any]:
    return {"requestBody": {"content": {media_type: {"schema": schema}}}}


router = create_router(prefix=API_PREFIX, tags=["jobs"], write_error=_write_error)

router.add_api_route(
    "/job/upload",
    upload_file,
    methods=["POST"],
    operation_id="upload_file_api_v2_job_upload_post",
    openapi_extra=_describe_body({"type": "object"}, "multipart/form-data"),
)


@router.get(
    "/job/{id}/download",
    operation_id="download_job_output_api_v2_job__id__download_get",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def download_job_output(
    context: HttpContextDep, identity: Authenticated, job_id: PathId
) -> Response:
    """The whole output so far, as text."""

    async def read_page(offset: int) -> ToolResult:
        arguments = {"id": job_id, "offset": offset}
        return await call_forms(context.gateway, identity, READ_OUTPUT.name, arguments)

    async def iter_chunks(page: dict[str, Any]) -> AsyncIterator[bytes]:
        yield page["output"].encode()
        while page["more"]:
            page = (await read_page(page["offset"])).get_value()
            yield page["output"].encode()

    first_page = await read_page(0)
    if first_page.is_error:
        return _build_error_response(first_page)
    digits = "".join(filter(str.isdecimal, job_id))
    headers = {
        "cache-control": "no-cache",
        "x-accel-buffering": "no",
        "content-disposition": f'attachment; filename="job-{digits}.log"',
        "x-content-type-options": "nosniff",
    }
    return StreamingResponse(iter_chunks(first_page.get_value()), 200, headers, "text/plain")


@router.post(
    "/tools/{name}",
    operation_id="call_form_tool_api_v2_tools__name__post",
    response_model=JsonObject,
    openapi_extra=_describe_body({"type": "object"}),
)
async def call_form_tool(context: HttpContextDep, relay: RelayDep, name: str) -> Any:
    """Any of the form tools, with its arguments as the body. Here they take files and wizards."""
    # A signed-in user sends a cookie instead of a key.
    return await relay.call_operation(name, {}, as_agent=context.get_request_key() is not None)


def _add_operation_route(operation: ApiOperation) -> None:
    async def call_on_collection(relay: RelayDep) -> Any:
        return await relay.call_operation(operation.name, {})

    async def call_on_record(relay: RelayDep, record_id: PathId) -> Any:
        return await relay.call_operation(operation.name, {"id": record_id})

    body_schema = register_schema(operation.body) if operation.body else {"type": "object"}
    router.add_api_route(
        operation.path,
        call_on_record if "{id}" in operation.path else call_on_collection,
        methods=[operation.method],
        name=operation.name,
        operation_id=operation.operation_id,
        description=operation.description,
        response_model=operation.response,
        response_model_exclude_unset=True,
        openapi_extra=_describe_body(body_schema) if operation.method in ("POST", "PUT") else None,
    )


for _operation in API_OPERATIONS:
    _add_operation_route(_operation)
