"""`/users/{ref}/keys`: revokes the keys that a user created."""

from pydantic import BaseModel, Field

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_gateway.auth.keys import KEYS
from sidelane_gateway.auth.users import USERS
from sidelane_gateway.crud.context import CollectionContext, CollectionContextDep
from sidelane_gateway.http.dependencies import AnyCaller
from sidelane_gateway.http.routing import create_router
from sidelane_runtime.identity import is_user
from sidelane_runtime.records import Record
from sidelane_validation.identity import Key

_MAX_ATTEMPTS = 5

router = create_router(prefix="/users", tags=["users"])


class RevokedKeys(BaseModel):
    revoked: list[str] = Field(description="The ids of the keys that this request revoked.")


@router.delete("/{ref}/keys", operation_id="revoke_created_keys_users__ref__keys_delete")
async def revoke_created_keys(
    context: CollectionContextDep, caller: AnyCaller, ref: str
) -> RevokedKeys:
    """Revokes each key whose `created_by` is this user. `ref` may be the id of a deleted user."""
    org = USERS.authorize_caller(caller)
    await context.registry.sync()
    user_id = ref
    if not (is_user(ref) and await _list_created_keys(context, org, ref)):
        user_id = (await USERS.get_record(context, caller, ref)).id
    revoked_ids: list[str] = []
    # Repeats because a key with `manage` can create more keys until it is revoked.
    for _ in range(_MAX_ATTEMPTS):
        if not (keys := await _list_created_keys(context, org, user_id)):
            return RevokedKeys(revoked=revoked_ids)
        for key in sorted(keys, key=lambda key: "manage" not in key.spec.scopes):
            if await _revoke_key(context, caller, key):
                revoked_ids.append(key.id)
    if await _list_created_keys(context, org, user_id):
        raise ServiceError(
            "conflict", "This user's keys changed during revocation. Repeat the request."
        )
    return RevokedKeys(revoked=revoked_ids)


async def _list_created_keys(
    context: CollectionContext, org: str, user_id: str
) -> list[Record[Key]]:
    return await context.registry.storage.scan_records(Key, org, {"created_by": user_id})


async def _revoke_key(context: CollectionContext, caller: Caller, key: Record[Key]) -> bool:
    """Delete `key`. Return False if a concurrent request changed or deleted it first."""
    try:
        await KEYS.delete_record(context, caller, key.id, None)
    except ServiceError as error:
        if error.code not in ("not_found", "stale"):
            raise
        await context.registry.sync()
        return False
    return True
