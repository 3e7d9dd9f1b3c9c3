"""Liveness and readiness probes, which need no authentication."""

from sidelane_contracts.base import Empty, build_ping_subject
from sidelane_core.errors import ServiceError
from sidelane_gateway.http.dependencies import GatewayDep
from sidelane_gateway.http.routing import create_router

router = create_router(tags=["health"])


@router.get("/healthz", operation_id="lives_healthz_get")
async def check_liveness() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz", operation_id="is_ready_readyz_get")
async def check_readiness(gateway: GatewayDep) -> dict[str, str]:
    runtime = gateway.runtime
    if gateway.is_stopping or not runtime.bus.nats.is_connected:
        raise ServiceError("unavailable", "The gateway is stopping, or has lost the message bus.")
    runtime.registry.require_fresh()
    runtime.events.check_readiness()
    # Ping each service until its first response: a later failure must not take the API down.
    for service in sorted(gateway.pending_services):
        await runtime.bus.request(build_ping_subject(service), Empty(), timeout=2)
        gateway.pending_services.discard(service)
    return {"status": "ok"}
