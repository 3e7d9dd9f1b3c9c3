"""`POST /vault/rotate`."""

from sidelane_contracts.base import Empty
from sidelane_contracts.events import KeysRotated
from sidelane_contracts.vault import ROTATE, Rotation
from sidelane_gateway.http.dependencies import AnyCaller, GatewayDep
from sidelane_gateway.http.routing import create_router

router = create_router(tags=["vault"])


@router.post("/vault/rotate", operation_id="rotate_vault_rotate_post")
async def rotate_keys(gateway: GatewayDep, caller: AnyCaller) -> Rotation:
    """Put all stored secrets under the first of the vault's encryption keys. Admin only."""
    caller.require_admin()
    rotation = await gateway.runtime.bus.request(ROTATE, Empty())
    gateway.runtime.events.emit_event(
        caller.org, KeysRotated(key=caller.key, key_version=rotation.key_version)
    )
    return rotation
