"""`/keys`. Deleting a key revokes it."""

from datetime import timedelta

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_gateway.crud.collection import Collection, View
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.identity import generate_key, hash_token
from sidelane_runtime.identity import ADMIN_KEY_ID, ADMIN_USERNAME, find_owner, is_user
from sidelane_runtime.mongo.database import get_utc_now
from sidelane_runtime.records import Record
from sidelane_validation.identity import DEFAULT_ORGANIZATION, Key
from sidelane_validation.users import UserAccount

# Expired keys are purged, because an application may mint one per customer session.
_RETENTION_AFTER_EXPIRY = timedelta(days=7)


class KeyCollection(Collection[Key]):
    async def create_record(self, context: CollectionContext, caller: Caller, body: View) -> View:
        record, key = await self.mint_key(context, self.authorize_caller(caller), body)
        record = record.copy_with(created_by=await _find_creator_id(context, caller))
        await self.save_records(context, caller, [record])
        return await self.build_view(context, record) | {"key": key}

    async def mint_key(
        self, context: CollectionContext, org: str, body: View
    ) -> tuple[Record[Key], str]:
        key = generate_key()
        return (await self.prepare_record(context, org, body)).copy_with(
            lookup=hash_token(key)
        ), key

    async def prepare_record(
        self,
        context: CollectionContext,
        org: str,
        fields: View,
        previous: Record[Key] | None = None,
    ) -> Record[Key]:
        if previous:
            _require_not_admin(previous)
            fields = _preserve_model_globs(fields, previous.spec)
        record = await super().prepare_record(context, org, fields, previous)
        expiry = record.spec.expires_at
        # Counted from the last update at the earliest, so that a mistyped date can be corrected.
        purge_at = max(expiry, record.updated_at) + _RETENTION_AFTER_EXPIRY if expiry else None
        return record.copy_with(purge_at=purge_at)

    async def validate_spec(
        self, context: CollectionContext, org: str, spec: Key, previous: Record[Key] | None
    ) -> None:
        # An update may set a past time, which disables the key without deleting it.
        if previous is None and spec.expires_at and spec.expires_at <= get_utc_now():
            raise make_validation_error("expires_at", "expires_at must be in the future.")
        is_new_user = previous is None or previous.spec.user != spec.user
        # Other organisations have no accounts, so their `user` only identifies a reviewer.
        if is_new_user and org == DEFAULT_ORGANIZATION and spec.user not in (None, ADMIN_USERNAME):
            await context.registry.sync()
            if not context.registry.get_by_name(UserAccount, org, spec.user or ""):
                raise make_validation_error("user", "There is no such user.")

    async def get_computed_fields(self, context: CollectionContext, record: Record[Key]) -> View:
        policy = record.spec.get_stored_policy().model_dump(mode="json")
        return {"policy": policy, "created_by": record.created_by}

    async def check_deletion(self, context: CollectionContext, record: Record[Key]) -> None:
        _require_not_admin(record)

    async def remove_record(self, context: CollectionContext, record: Record[Key]) -> None:
        # Schedules created by a user's key may outlive it. An edited key may have had a user.
        may_own_schedules = bool(record.spec.user) or record.version > 1
        await context.registry.write_records(delete=[record], retain_marker=may_own_schedules)


def _preserve_model_globs(fields: View, previous: Key) -> View:
    """Copy the model globs of `previous` into `fields` if its `policy` omits `models`."""
    policy = fields.get("policy")
    if not isinstance(policy, dict):
        return fields
    return fields | {"policy": {"models": previous.get_stored_policy().models} | policy}


async def _find_creator_id(context: CollectionContext, caller: Caller) -> str:
    """Return the user who created the key of `caller`, or else that key's id.

    Revoking by user then reaches both the parent key and its children.
    """
    parent = await find_owner(context.registry, caller.org, caller.key)
    if parent and parent.model is Key and parent.created_by and is_user(parent.created_by):
        return parent.created_by
    return caller.key


def _require_not_admin(record: Record[Key]) -> None:
    if record.id == ADMIN_KEY_ID:
        raise ServiceError("conflict", "The admin key can be changed only via SIDELANE_ADMIN_KEY.")


KEYS = KeyCollection(Key)
COLLECTIONS = [KEYS]
