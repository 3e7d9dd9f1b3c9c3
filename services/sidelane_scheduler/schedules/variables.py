"""A schedule's variables. Secret ones are stored separately, so that a read decrypts none."""

from collections.abc import Collection
from typing import Any

from sidelane_core.errors import make_validation_error
from sidelane_core.sensitive_values import KEEP_SECRET, SECRET_IS_SET, Secret, Variables
from sidelane_runs import RunClient
from sidelane_runs.encryption import EncryptedValues
from sidelane_scheduler.schedules.documents import ScheduleChanges, ScheduleDocument

SECRETS_FIELD = "tool_variable_secrets"
NO_SECRETS: ScheduleChanges = {"secret_names": [], "secret_values": {}, "secrets": {}}


class ScheduleVariableStore:
    def __init__(self, runs: RunClient) -> None:
        self._encryptor = runs.encryptor
        self._catalog = runs.tools.catalog
        self._vault = runs.runtime.vault
        self._limits = runs.runtime.settings

    async def encrypt_variables(
        self, document: ScheduleDocument, variables: Variables, extra_secret_names: Collection[str]
    ) -> ScheduleChanges:
        """Return the fields that store `variables`. A name stays secret if its tool is deleted."""
        secret_names = (
            self.get_secret_names(document, variables).union(extra_secret_names) & variables.names
        )
        secret_variables, plain_variables = (
            variables.select_names(secret_names),
            variables.select_names(variables.names - secret_names),
        )
        # Use the vault directly: these must never fall back to plaintext.
        encrypted: EncryptedValues = {}
        if secret_variables:
            encrypted["sealed"] = await self._vault.seal_variables(
                *_get_encryption_scope(document), secret_variables
            )
        return {
            "secret_names": sorted(secret_names),
            "secret_values": encrypted,
            "plain_values": await self._encryptor.encrypt_values(
                *_get_encryption_scope(document), plain_variables, {}
            ),
        }

    async def encrypt_secrets(
        self, document: ScheduleDocument, secrets: dict[str, Secret]
    ) -> ScheduleChanges:
        return {
            "secrets": await self._encryptor.encrypt_values(
                *_get_encryption_scope(document), Variables(), secrets
            )
        }

    async def load_plain_variables(self, document: ScheduleDocument) -> Variables:
        return await self._encryptor.decrypt_variables(
            *_get_encryption_scope(document), document["plain_values"]
        )

    async def load_all_variables(self, document: ScheduleDocument) -> Variables:
        secret_variables = await self._encryptor.decrypt_variables(
            *_get_encryption_scope(document), document["secret_values"]
        )
        return await self.load_plain_variables(document) | secret_variables.mark_secret(
            secret_variables.names
        )

    async def load_secrets(self, document: ScheduleDocument) -> dict[str, Secret]:
        return await self._encryptor.decrypt_secrets(
            *_get_encryption_scope(document), document["secrets"]
        )

    def get_secret_names(self, document: ScheduleDocument, variables: Variables) -> frozenset[str]:
        declared = self._catalog.get_snapshot(document["org"]).secret_names
        return frozenset(declared & variables.names).union(document["secret_names"])

    async def require_stored(
        self, document: ScheduleDocument, unchanged_names: Collection[str]
    ) -> None:
        """Reject `unchanged_names` that have no stored secret, to prevent a silent loss."""
        if missing := set(unchanged_names).difference(document["secret_names"]):
            # A tool may have declared a name secret after its value was stored as plain.
            missing -= self.get_secret_names(document, await self.load_plain_variables(document))
        if missing:
            message = f"{SECRETS_FIELD}.{min(missing)} has no stored secret to keep."
            raise make_validation_error(SECRETS_FIELD, message)

    async def merge_variables(
        self,
        document: ScheduleDocument,
        request_variables: object,
        secrets: dict[str, Any],
        field: str,
    ) -> Variables:
        """Apply an edit. `request_variables`, unless None, replaces the non-secret variables.

        A stored secret remains until it is set to null.
        """
        existing = await self.load_all_variables(document)
        if request_variables is not None:
            existing = existing.select_names(self.get_secret_names(document, existing))
        if not isinstance(request_variables, dict | None):
            Variables.from_request(request_variables, self._limits, field)
        changes = dict(request_variables) if isinstance(request_variables, dict) else {}
        overrides = {n: v for n, v in secrets.items() if v is not None or n not in changes}
        merged = {**existing.reveal(), **changes, **overrides}
        non_null = {name: value for name, value in merged.items() if value is not None}
        return Variables.from_request(non_null, self._limits, field)


def parse_secret_changes(raw_secrets: object) -> dict[str, Any]:
    """Return the entries of `raw_secrets` that set or remove a secret."""
    if raw_secrets is None:
        return {}
    if isinstance(raw_secrets, dict):
        changes = {
            name: v for name, v in raw_secrets.items() if v not in (SECRET_IS_SET, KEEP_SECRET)
        }
        if all(isinstance(value, str | None) for value in changes.values()):
            return changes
    message = f'{SECRETS_FIELD} must map each name to a string, null or {{"has_value": true}}.'
    raise make_validation_error(SECRETS_FIELD, message)


def get_encryption_context(schedule_id: str) -> str:
    return f"schedules/{schedule_id}"


def _get_encryption_scope(document: ScheduleDocument) -> tuple[str, str]:
    return document["org"], get_encryption_context(document["_id"])
