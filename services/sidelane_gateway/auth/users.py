"""`/users` and `/credentials`, which exist only in the organisation `default`, like the forms."""

import re
from typing import Any

from pydantic_core import from_json, to_json

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.etag import require_version_match
from sidelane_gateway.auth.keys import KEYS
from sidelane_gateway.auth.passwords import compute_stored_hash
from sidelane_gateway.auth.tombstones import build_tombstone
from sidelane_gateway.crud.collection import Collection, View
from sidelane_gateway.crud.context import CollectionContext, CollectionContextDep
from sidelane_gateway.crud.dependants import find_owned_schedules, require_no_dependants
from sidelane_gateway.crud.routes import IfMatch
from sidelane_gateway.http.dependencies import AnyCaller
from sidelane_gateway.http.routing import create_router
from sidelane_runtime.records import Record
from sidelane_validation.declaration import Declaration
from sidelane_validation.identity import DEFAULT_ORGANIZATION, Key
from sidelane_validation.users import (
    OIDC_PREFIX,
    StoredCredential,
    UserAccount,
    normalize_username,
    validate_password,
)


class DefaultOrgCollection[D: Declaration](Collection[D]):
    def authorize_caller(self, caller: Caller) -> str:
        if super().authorize_caller(caller) != DEFAULT_ORGANIZATION:
            message = f"Only organisation {DEFAULT_ORGANIZATION} has {self.model.collection}."
            raise ServiceError("forbidden", message)
        return DEFAULT_ORGANIZATION


class UserCollection(DefaultOrgCollection[UserAccount]):
    async def prepare_record(
        self,
        context: CollectionContext,
        org: str,
        fields: View,
        previous: Record[UserAccount] | None = None,
    ) -> Record[UserAccount]:
        fields = dict(fields)
        if "username" in fields:
            fields["name"] = fields.pop("username")
        if "name" not in fields:
            raise make_validation_error("username", "username is required.")
        if previous and fields["name"] != previous.name:
            raise make_validation_error(
                "username", "username cannot change, because keys and jobs reference it."
            )
        if isinstance(password := fields.get("password"), str):
            if not password:
                raise make_validation_error(
                    "password", "password cannot be empty. Omit it to set no password."
                )
            validate_password(password, str(fields["name"]), "password")
            fields["password"] = await compute_stored_hash(context.vault, password, previous)
        return await super().prepare_record(context, org, fields, previous)

    async def validate_spec(
        self,
        context: CollectionContext,
        org: str,
        spec: UserAccount,
        previous: Record[UserAccount] | None,
    ) -> None:
        # The identity provider chooses its users' names.
        if previous or spec.name.startswith(OIDC_PREFIX):
            return
        if spec.name != spec.name.strip():
            raise make_validation_error("username", "username cannot begin or end with a space.")
        await context.registry.sync()
        normalized_name = normalize_username(spec.name)
        for user in context.registry.list_records(UserAccount, org):
            if normalize_username(user.name) == normalized_name:
                raise ServiceError("conflict", f"The user {user.name} exists already.", "username")

    async def set_password(
        self, context: CollectionContext, caller: Caller, user: Record[UserAccount], password: str
    ) -> Record[UserAccount]:
        """Store the next version of `user`. This does not authorize `caller`."""
        fields = from_json(user.text) | {"password": password}
        record = await self.prepare_record(context, user.org, fields, user)
        await self.save_records(context, caller, [record])
        return record

    async def delete_record(
        self, context: CollectionContext, caller: Caller, name_or_id: str, if_match: str | None
    ) -> None:
        user = await self.get_record(context, caller, name_or_id)
        require_version_match(user.version, if_match)
        advice = (
            "Take over or delete these schedules first, "
            f"or revoke the user's access at once with POST /users/{user.id}/revoke."
        )
        require_no_dependants(user.name, await find_owned_schedules(context, user), advice)
        await self.revoke_access(context, caller, user.id, if_match)

    async def revoke_access(
        self, context: CollectionContext, caller: Caller, name_or_id: str, if_match: str | None
    ) -> None:
        """Delete the user `name_or_id` and their keys.

        A key references its user by name, so it would otherwise act as the next user with that
        name.
        """
        await context.registry.sync()
        user = await self.get_record(context, caller, name_or_id)
        require_version_match(user.version, if_match)
        # Delete the keys first, so that an interrupted deletion can be retried.
        query = {"text": {"$regex": re.escape(f'"user":{to_json(user.name).decode()}')}}
        for key in await context.registry.storage.scan_records(Key, user.org, query):
            if key.spec.user == user.name:
                await KEYS.delete_record(context, caller, key.id, None)
        await super().delete_record(context, caller, user.id, if_match)

    async def remove_record(self, context: CollectionContext, record: Record[UserAccount]) -> None:
        registry = context.registry
        is_oidc_user = record.name.startswith(OIDC_PREFIX)
        tombstones = [build_tombstone(registry, record)] if is_oidc_user else []
        await registry.write_records(tombstones, delete=[record])

    async def get_computed_fields(
        self, context: CollectionContext, record: Record[UserAccount]
    ) -> View:
        return {"username": record.name}


USERS = UserCollection(UserAccount)
COLLECTIONS: list[Collection[Any]] = [USERS, DefaultOrgCollection(StoredCredential)]

router = create_router(tags=["users"])


@router.post(
    "/users/{ref}/revoke", operation_id="revoke_user_users__ref__revoke_post", status_code=204
)
async def revoke_user(
    context: CollectionContextDep, caller: AnyCaller, ref: str, if_match: IfMatch = None
) -> None:
    """Delete the user and their keys, even if schedules run with their permissions."""
    await USERS.revoke_access(context, caller, ref, if_match)
