"""The FastAPI application with every feature's routes, and its OpenAPI document."""

from collections.abc import Iterable, Sequence

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from sidelane_core.errors import ServiceError
from sidelane_core.parsing import convert_validation_errors
from sidelane_gateway.http.context import RawRoute
from sidelane_gateway.http.openapi import complete_document
from sidelane_gateway.http.routing import GatewayRoute


def build_api(routers: Iterable[APIRouter], raw_routes: Sequence[RawRoute]) -> FastAPI:
    api = FastAPIOffline(
        title="Sidelane",
        version="1",
        description="Every path is also served under `/v1`. Every response has `x-trace-id`.",
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        # The page would otherwise send the document to a validator on the internet.
        swagger_ui_parameters={"validatorUrl": None},
        # FastAPI's own telemetry records URLs and the text of exceptions.
        telemetry={"auto_configure": False, "exclude": lambda scope: True},
        exception_handlers={Exception: _reraise_error, HTTPException: _raise_routing_error},
    )
    api.add_exception_handler(RequestValidationError, _raise_parameter_error)
    api.state.raw_routes = raw_routes
    for router in routers:
        if not issubclass(router.route_class, GatewayRoute):
            raise TypeError(f"The router with prefix {router.prefix!r} must use create_router().")
        api.include_router(router)
    generate = api.openapi
    api.openapi = lambda: api.openapi_schema or complete_document(generate(), raw_routes)  # type: ignore[method-assign]
    return api


async def _reraise_error(request: Request, error: Exception) -> Response:
    """Re-raise `error`, because `GatewayApp` writes every error response, for raw routes too."""
    raise error


async def _raise_routing_error(request: Request, error: HTTPException) -> Response:
    raw_routes, path = request.app.state.raw_routes, request.scope["path"]
    if error.status_code == 405 or any(route.pattern.fullmatch(path) for route in raw_routes):
        raise ServiceError("method_not_allowed", "This path does not take that method.")
    raise ServiceError("not_found", "There is no such path.")


async def _raise_parameter_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    raise convert_validation_errors(
        {**detail, "loc": detail["loc"][1:]} for detail in error.errors()
    ) from None
