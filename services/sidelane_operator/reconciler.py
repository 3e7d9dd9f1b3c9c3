"""Makes the declarations of one resource match it.

Each resource is a set of its own in `/apply`, so one invalid resource blocks no other, and
deleting a resource deletes only what it declared.
"""

import asyncio
import base64
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from sidelane import Change, Declared, SidelaneError
from sidelane_operator.declarations import (
    FieldPath,
    ReconcileError,
    build_declaration,
    find_secret_references,
)
from sidelane_operator.kinds import GROUP, JsonObject, Kind
from sidelane_operator.kubernetes import KubernetesClient
from sidelane_operator.organization import OrganizationConnection
from sidelane_operator.status import APPLIED, UNAVAILABLE, build_status, describe_error, is_applied

FINALIZER = f"{GROUP}/declaration"


class ResourceKey(NamedTuple):
    kind: Kind
    name: str


class Outcome(NamedTuple):
    reason: str = APPLIED
    has_changes: bool = False


class Reconciler:
    def __init__(
        self, namespace: str, kubernetes: KubernetesClient, organization: OrganizationConnection
    ) -> None:
        self._namespace = namespace
        self._kubernetes = kubernetes
        self._organization = organization
        self._set_prefix = f"kubernetes:{namespace}/"
        # The version of each declaration by its id, for each set. None needs to be applied again.
        self._members: dict[str, dict[str, int | None]] | None = None
        self._members_lock = asyncio.Lock()

    async def load_members(self, *, refresh: bool) -> dict[str, dict[str, int | None]]:
        async with self._members_lock:
            if self._members is None or refresh:
                client = await self._organization.get_client()
                query = {"prefix": self._set_prefix}
                response = await client.request("GET", "/apply/members", query=query)
                self._members = defaultdict(dict)
                for member in response["data"]:
                    version = None if member["is_owner_revoked"] else member["version"]
                    self._members[member["set"]][member["id"]] = version
            return self._members

    def is_current(
        self, key: ResourceKey, resource: JsonObject, secret_versions: Mapping[str, str]
    ) -> bool:
        """Return whether neither `resource`, its Secrets nor its declaration changed."""
        metadata, status = resource["metadata"], resource.get("status", {})
        return (
            "deletionTimestamp" not in metadata
            and FINALIZER in metadata.get("finalizers", ())
            and is_applied(resource, secret_versions)
            and (self._members or {}).get(self._get_set_name(key))
            == {status.get("id"): status.get("version")}
        )

    async def reconcile_resource(self, key: ResourceKey, *, force: bool) -> Outcome | None:
        """Return None if the resource does not exist. `force` applies it even if it is current."""
        # A watch's copy may be stale, and applying it would revert a newer version.
        resource = await self._kubernetes.read_resource(key.kind, self._namespace, key.name)
        if resource is None:
            return None
        metadata = resource["metadata"]
        finalizers = metadata.get("finalizers", [])
        secret_versions: dict[str, str] = {}
        try:
            if "deletionTimestamp" in metadata:
                if FINALIZER not in finalizers:
                    return Outcome()
                await self._apply_set(key, [], prune=True)
                remaining = [name for name in finalizers if name != FINALIZER]
                await self._kubernetes.set_finalizers(key.kind, resource, remaining)
                return Outcome(has_changes=True)
            secret_values = await self._read_secrets(key.kind, resource, secret_versions)
            await self.load_members(refresh=False)
            if not force and self.is_current(key, resource, secret_versions):
                return Outcome()
            if FINALIZER not in finalizers and not await self._kubernetes.set_finalizers(
                key.kind, resource, [*finalizers, FINALIZER]
            ):
                # It was deleted since the read, so nothing would delete its declaration.
                return None
            change, has_changes = await self._apply_declaration(
                key, build_declaration(key.kind, resource, secret_values)
            )
        except (ReconcileError, SidelaneError) as error:
            reason, message = describe_error(error)
            # An outage does not invalidate a declaration that is already stored.
            if reason != UNAVAILABLE or not is_applied(resource, secret_versions):
                await self._write_status(key, resource, build_status(resource, reason, message))
            return Outcome(reason)
        status = build_status(
            resource,
            APPLIED,
            " ".join(change.warnings),
            id=change.id,
            version=change.version,
            secretVersions=secret_versions,
        )
        await self._write_status(key, resource, status)
        return Outcome(has_changes=has_changes)

    async def _apply_declaration(self, key: ResourceKey, declared: Declared) -> tuple[Change, bool]:
        """Return the result for `declared`, and whether any declaration changed."""
        [change] = await self._apply_set(key, [declared], prune=False)
        has_changes = change.action != "unchanged"
        members = (await self.load_members(refresh=False))[self._get_set_name(key)]
        if members.keys() - {change.id}:
            # After a rename. Dependants can move to the new name only once it exists.
            change, *deletions = await self._apply_set(key, [declared], prune=True)
            has_changes |= bool(deletions)
        members.clear()
        members[str(change.id)] = change.version
        return change, has_changes

    async def _apply_set(
        self, key: ResourceKey, declarations: list[Declared], *, prune: bool
    ) -> list[Change]:
        client = await self._organization.get_client()
        changes = await client.apply(declarations, set_name=self._get_set_name(key), prune=prune)
        if errors := [change.error for change in changes if change.error]:
            raise ReconcileError("Invalid", " ".join(errors))
        return changes

    async def _read_secrets(
        self, kind: Kind, resource: JsonObject, secret_versions: dict[str, str]
    ) -> dict[FieldPath, str]:
        """Return the referenced values by path, and add each Secret to `secret_versions`."""
        secrets: dict[str, JsonObject | None] = {}
        values = {}
        for path, name, key in find_secret_references(kind, resource.get("spec", {})):
            # Each Secret is read once, so that all its keys are from one version.
            if name not in secrets:
                secrets[name] = await self._kubernetes.read_secret(self._namespace, name)
            if (secret := secrets[name]) is None:
                raise ReconcileError("SecretNotFound", f"There is no Secret {name}.")
            if not (encoded := secret.get("data", {}).get(key)):
                message = f"The key {key} of the Secret {name} is missing or empty."
                raise ReconcileError("SecretNotFound", message)
            try:
                values[path] = base64.b64decode(encoded).decode()
            except UnicodeDecodeError:
                message = f"The key {key} of the Secret {name} is not UTF-8 text."
                raise ReconcileError("Invalid", message) from None
            secret_versions[name] = secret["metadata"]["resourceVersion"]
        return values

    async def _write_status(
        self, key: ResourceKey, resource: JsonObject, status: JsonObject
    ) -> None:
        if status != resource.get("status"):
            await self._kubernetes.set_status(key.kind, resource, status)

    def _get_set_name(self, key: ResourceKey) -> str:
        return f"{self._set_prefix}{key.kind.name}/{key.name}"
