"""The dependencies that FastAPI routes take as parameters."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Query, Request, Security
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from sidelane_contracts.caller import Caller
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.context import HttpContext
from sidelane_gateway.identity import Identity
from sidelane_validation.identity import Scope

_BEARER = HTTPBearer(scheme_name="key", description="Also taken as `x-api-key`.", auto_error=False)


async def _get_context(request: Request) -> HttpContext:
    context: HttpContext = request.scope["sidelane.context"]
    return context


HttpContextDep = Annotated[HttpContext, Depends(_get_context)]


async def _get_gateway(context: HttpContextDep) -> Gateway:
    return context.gateway


async def _authenticate_request(
    context: HttpContextDep, _: Annotated[object, Security(_BEARER)]
) -> Identity:
    return await context.authenticate()


GatewayDep = Annotated[Gateway, Depends(_get_gateway)]
Authenticated = Annotated[Identity, Depends(_authenticate_request)]


def _require_scope(scope: Scope | None) -> Callable[[Identity], Awaitable[Caller]]:
    async def get_caller(identity: Authenticated) -> Caller:
        if scope:
            identity.caller.require_scope(scope)
        return identity.caller

    return get_caller


AnyCaller = Annotated[Caller, Depends(_require_scope(None))]
Reader = Annotated[Caller, Depends(_require_scope("read"))]
Reviewer = Annotated[Caller, Depends(_require_scope("approve"))]
Manager = Annotated[Caller, Depends(_require_scope("manage"))]


class PageQuery(BaseModel):
    limit: Annotated[int, Query(ge=1, le=1000)] = 100
    cursor: str | None = None


Page = Annotated[PageQuery, Query()]
