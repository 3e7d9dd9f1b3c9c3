"""Looks up the user of a key, and stored credentials."""

from pydantic_core import SchemaError, SchemaValidator, core_schema

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_forms.definitions.roles import User, build_user
from sidelane_forms.definitions.schema import Config
from sidelane_forms.errors import FormError
from sidelane_forms.expressions.lookup_protocol import Credential
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.database import get_utc_now
from sidelane_runtime.records import Record
from sidelane_validation.identity import DEFAULT_ORGANIZATION
from sidelane_validation.users import OIDC_PREFIX, StoredCredential, UserAccount


class Accounts:
    def __init__(self, runtime: Runtime) -> None:
        self._registry = runtime.registry
        self._vault = runtime.vault

    async def watch_records(self) -> None:
        await self._registry.watch_collections(UserAccount, StoredCredential)

    async def get_user(self, caller: Caller, config: Config) -> User:
        # In another organisation, `caller.user` is arbitrary text set by the key's creator.
        if caller.org != DEFAULT_ORGANIZATION:
            raise FormError(
                "access_denied", f"Forms belong to organisation {DEFAULT_ORGANIZATION}."
            )
        if caller.is_admin:
            return build_user(config, "admin", ["local/admins"], admin=True)
        if not caller.user:
            raise FormError("access_denied", "This key has no user. Create a key with `user` set.")
        return await self._load_user(caller.user, config)

    async def _load_user(self, username: str, config: Config) -> User:
        await self._registry.sync_if_behind()
        record = await self._registry.find_record(UserAccount, DEFAULT_ORGANIZATION, username)
        if record is None or record.name != username:
            raise FormError("access_denied", f"There is no user '{username}'.")
        user_type = "oidc" if username.startswith(OIDC_PREFIX) else "local"
        try:
            record.spec.check_assertion_age(get_utc_now())
        except ServiceError as error:
            raise FormError("access_denied", error.message) from None
        user = build_user(config, username, record.spec.groups, kind=user_type, user_id=record.id)
        # A local user with the role `none` may still have keys. For an OIDC user, `none` means
        # that the identity provider revoked access.
        if not user.is_allowed("allowLogin") or (
            user_type == "oidc" and record.spec.role == "none"
        ):
            raise FormError("access_denied", f"The roles of '{username}' do not allow signing in.")
        return user

    async def find_credential(self, names: str) -> Credential | None:
        """Return the first credential that matches one of the comma-separated `names`.

        Each entry is a name, or a regex that fully matches exactly one name.
        """
        await self._registry.sync_if_behind()
        record = self._registry.get_by_name(StoredCredential, DEFAULT_ORGANIZATION, names)
        if record is None:
            await self._registry.sync()
            candidates = (
                self._match_credential(name.strip()) for name in (names, *names.split(",")[:10])
            )
            record = next(filter(None, candidates), None)
        if record is None:
            return None
        password = (await self._vault.get_record_secrets(record)).get("password")
        fields = record.spec.model_dump(exclude={"password", "description"})
        fields["secure"] = record.spec.requires_tls()
        return Credential(**fields, password=password.reveal() if password else "")

    def _match_credential(self, pattern: str) -> Record[StoredCredential] | None:
        if record := self._registry.get_by_name(StoredCredential, DEFAULT_ORGANIZATION, pattern):
            return record
        try:
            # Rust's regex engine runs in linear time, and `pattern` may be user input.
            validator = SchemaValidator(core_schema.str_schema(pattern=f"^(?:{pattern[:200]})$"))
        except SchemaError:
            return None
        records = self._registry.list_records(StoredCredential, DEFAULT_ORGANIZATION)
        matches = [record for record in records if validator.isinstance_python(record.name)]
        return matches[0] if len(matches) == 1 else None
