"""`GET /status`: the caller's identity, and the availability of services."""

import asyncio
from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field, StringConstraints

from sidelane_contracts.base import Empty, build_ping_subject
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_gateway.http.dependencies import Authenticated, GatewayDep
from sidelane_gateway.http.routing import create_router
from sidelane_runtime.lifecycle import Runtime

ServiceName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z-]{0,39}$")]

router = create_router(tags=["health"])


class Status(BaseModel):
    organization: str
    key_name: str
    scopes: list[str]
    expires_at: datetime | None
    end_user: str | None = Field(None, description="The digest of the request's end user.")
    services: dict[str, bool] = Field({}, description="Whether each responds. Needs `read`.")
    encrypts: bool | None = Field(None, description="Whether the vault has a key. Needs `read`.")


@router.get("/status", operation_id="read_status_status_get")
async def read_status(
    gateway: GatewayDep,
    identity: Authenticated,
    service: Annotated[list[ServiceName], Query(default_factory=list, max_length=20)],
) -> Status:
    caller, runtime = identity.caller, gateway.runtime
    status = Status(
        organization=caller.org,
        key_name=identity.key.name,
        scopes=list(caller.scopes),
        expires_at=identity.key.spec.expires_at,
        end_user=caller.end_user,
    )
    if "read" in caller.scopes:
        ping_results = await asyncio.gather(*(_ping_service(runtime, name) for name in service))
        status.services = dict(zip(service, ping_results, strict=True))
        status.encrypts = await _can_encrypt(runtime, caller.org)
    return status


async def _ping_service(runtime: Runtime, service: str) -> bool:
    try:
        await runtime.bus.request(build_ping_subject(service), Empty(), timeout=3)
    except ServiceError:
        return False
    return True


async def _can_encrypt(runtime: Runtime, org: str) -> bool | None:
    try:
        await runtime.vault.seal_secrets(org, "status", {"probe": Secret("probe")})
    except ServiceError as error:
        return False if error.code == "no_encryption_key" else None
    return True
