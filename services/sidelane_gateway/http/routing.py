"""The router for ordinary FastAPI routes, with typed bodies and typed responses.

    router = create_router(prefix="/widgets", tags=["widgets"])

    @router.post("", operation_id="create_widget", status_code=201)
    async def create_widget(caller: Manager, body: JsonBody[NewWidget]) -> Widget: ...

`operation_id` is required, so that renaming a function cannot change the OpenAPI document.

Declare the body as `JsonBody[Model]`, or as `Annotated[Model, BodyOptions(...)]`. FastAPI's own
body parameters are rejected, because it reads them before authentication. A `JsonBody` is read
after every dependency has passed, with the gateway's size and time limits, as JSON whatever the
content type. Its validation errors contain no submitted value.

FastAPI validates and serializes the return value with the return annotation, and omits fields that
the annotation does not declare. To set a header or status, take a `response: Response` parameter.
To send JSON that is already encoded, return `make_json_response(...)` and set `response_model`.
"""

import functools
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeIs, TypeVar, get_args

from fastapi import APIRouter, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel

from sidelane_core.parsing import parse_json_object, parse_model
from sidelane_gateway.http.context import ErrorWriter, HttpContext
from sidelane_gateway.http.dependencies import HttpContextDep
from sidelane_gateway.http.openapi import describe_json, register_schema

type RouteHandler = Callable[..., Awaitable[Any]]


@dataclass(frozen=True, kw_only=True)
class BodyOptions:
    """Marks a parameter as the JSON body. Its type is a model, or `dict[str, Any]`."""

    # Defaults to SIDELANE_MAX_REQUEST_BYTES.
    max_bytes: int | None = None
    # The model or JSON Schema in the OpenAPI document. Defaults to the parameter's type.
    schema: type[BaseModel] | dict[str, Any] | None = None
    # For the OpenAPI document. An empty body is always read as `{}`.
    is_required: bool = True


_BodyT = TypeVar("_BodyT")
JsonBody = Annotated[_BodyT, BodyOptions()]


def create_router(*, write_error: ErrorWriter | None = None, **options: Any) -> APIRouter:
    """`write_error` replaces the problem+json error format. `options` are `APIRouter`'s."""
    route_class: type[APIRoute] = GatewayRoute
    if write_error:
        attributes = {"write_error": staticmethod(write_error)}
        route_class = type("CustomErrorRoute", (GatewayRoute,), attributes)
    return APIRouter(route_class=route_class, **options)


def make_json_response(encoded_body: bytes, status: int = 200) -> Response:
    return Response(encoded_body, status, media_type="application/json")


class GatewayRoute(APIRoute):
    write_error: ErrorWriter | None = None

    def __init__(self, path: str, endpoint: RouteHandler, **options: Any) -> None:
        if options.get("include_in_schema", True) and not options.get("operation_id"):
            raise TypeError(f"The route {path} has no operation_id.")
        if body := _find_body_parameter(endpoint):
            endpoint = _wrap_with_body_parser(endpoint, body)
            options["openapi_extra"] = body.describe_body() | (options.get("openapi_extra") or {})
        super().__init__(path, endpoint, **options)
        if self.body_field:
            raise TypeError(f"The route {path} must declare its body as JsonBody[...].")
        if self.include_in_schema and _is_model(self.response_model):
            register_schema(self.response_model)


@dataclass(frozen=True)
class _BodyParameter:
    name: str
    annotation: Any
    options: BodyOptions

    async def read_body(self, context: HttpContext) -> Any:
        fields = parse_json_object(await context.read_body(self.options.max_bytes))
        return parse_model(self.annotation, fields) if _is_model(self.annotation) else fields

    def describe_body(self) -> dict[str, Any]:
        default_schema = self.annotation if _is_model(self.annotation) else {"type": "object"}
        content = describe_json(self.options.schema or default_schema)
        return {"requestBody": {"required": self.options.is_required, **content}}


def _is_model(annotation: object) -> TypeIs[type[BaseModel]]:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def _find_body_parameter(endpoint: RouteHandler) -> _BodyParameter | None:
    for name, parameter in inspect.signature(endpoint).parameters.items():
        match get_args(parameter.annotation):
            case (annotation, *_, BodyOptions() as options):
                return _BodyParameter(name, annotation, options)
    return None


def _wrap_with_body_parser(endpoint: RouteHandler, body: _BodyParameter) -> RouteHandler:
    """FastAPI injects the `HttpContext` for the body parameter, and the wrapper substitutes it."""

    @functools.wraps(endpoint)
    async def call_endpoint(**arguments: Any) -> Any:
        arguments[body.name] = await body.read_body(arguments[body.name])
        return await endpoint(**arguments)

    signature = inspect.signature(endpoint)
    parameters = [
        parameter.replace(annotation=HttpContextDep) if name == body.name else parameter
        for name, parameter in signature.parameters.items()
    ]
    call_endpoint.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call_endpoint
