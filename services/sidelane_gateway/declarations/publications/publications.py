"""The publisher's operations. A save copies the current tool, and a deletion uninstalls it."""

from functools import partial
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.parsing import parse_model
from sidelane_gateway.crud.collection import Collection, View
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.declarations.publications.installed_tools import (
    PUBLISHABLE_COLLECTIONS,
    find_installation,
    list_installations,
    prepare_install,
    uninstall_tool,
)
from sidelane_runtime.records import Record, retry_on_conflict
from sidelane_tools.runner_servers import is_runner_server
from sidelane_validation.auth import NoAuth
from sidelane_validation.identity import DEPLOYMENT, Organization
from sidelane_validation.publication import (
    ALL_ORGANIZATIONS,
    CredentialMode,
    Installation,
    InstallRequest,
    Publication,
    check_authorization_conflict,
)

# The fields of the publisher's `auth` that an installer may see.
_PUBLIC_AUTH_FIELDS = {"type", "header", "token_url", "scope"}


class PublicationCollection(Collection[Publication]):
    async def prepare_record(
        self,
        context: CollectionContext,
        org: str,
        fields: View,
        previous: Record[Publication] | None = None,
    ) -> Record[Publication]:
        requested = parse_model(
            Publication, {name: value for name, value in fields.items() if value is not None}
        )
        # Installers' values carry over between versions, and depend on these two fields.
        for field in "tool", "credential":
            if previous and getattr(requested, field) != getattr(previous.spec, field):
                raise make_validation_error(
                    field, f"{field} cannot change. Make another publication."
                )
        source = await _get_source_tool(context, org, requested.tool)
        check_authorization_conflict(source.spec, requested.credential)
        definition = _build_definition(source, requested.credential)
        record = await super().prepare_record(
            context, org, fields | {"definition": definition}, previous
        )
        if requested.credential != "travels":
            return record
        vault = context.vault
        sealed = await vault.seal_secrets(org, record.owner, await vault.get_record_secrets(source))
        return record.copy_with(sealed=sealed)

    def check_restoration(self, version_fields: View, record: Record[Publication]) -> None:
        # Every write publishes the tool as it is now. A field that is newer than the version is
        # not compared.
        definition = record.spec.definition
        if version_fields["definition"] | definition != definition | version_fields["definition"]:
            message = f"{record.spec.tool} has changed since this version. Restore the tool first."
            raise ServiceError("conflict", message, "tool")

    async def validate_spec(
        self,
        context: CollectionContext,
        org: str,
        spec: Publication,
        previous: Record[Publication] | None,
    ) -> None:
        # An organisation that was deleted after it was listed does not block an update.
        accepted_names = {ALL_ORGANIZATIONS, *(previous.spec.organizations if previous else ())}
        for index, name in enumerate(spec.organizations):
            if name not in accepted_names and not context.registry.get_by_name(
                Organization, DEPLOYMENT, name
            ):
                message = f"organizations[{index}] names no organisation."
                raise make_validation_error("organizations", message)

    async def after_save(
        self,
        context: CollectionContext,
        record: Record[Publication],
        previous: Record[Publication] | None,
    ) -> None:
        await remove_revoked_installations(context, record.org, record.id)
        await propagate_update(context, record, list_installations(context, record.id))

    async def remove_record(self, context: CollectionContext, record: Record[Publication]) -> None:
        # Uninstall first, so that an interrupted deletion can be retried.
        for installation in list_installations(context, record.id):
            await uninstall_tool(context, installation)
        await super().remove_record(context, record)
        await remove_revoked_installations(context, record.org, record.id)

    async def get_computed_fields(
        self, context: CollectionContext, record: Record[Publication]
    ) -> View:
        installations = list_installations(context, record.id)
        installs = [
            {"organization": installation.org, "version": installation.spec.publication_version}
            for installation in installations
        ]
        return {"installs": installs, "is_outdated": _is_outdated(context, record)}


PUBLICATIONS = PublicationCollection(Publication)


async def remove_revoked_installations(
    context: CollectionContext, publisher: str, publication_id: str
) -> None:
    """Uninstall `publication_id` from organisations to which it is no longer offered.

    Publisher and installer both call this after their write, so that neither misses a concurrent
    one.
    """
    publication = context.registry.get_record(Publication, publisher, publication_id)
    for installation in list_installations(context, publication_id):
        if publication is None or not publication.spec.is_offered_to(installation.org):
            await uninstall_tool(context, installation)


async def handle_record_change(
    context: CollectionContext, record: Record[Any], new_record: Record[Any] | None
) -> None:
    registry = context.registry
    if installation := find_installation(context, record):
        message = f"This tool is installed. Change or remove /installations/{installation.name}."
        raise ServiceError("conflict", message)
    if new_record and record.model.tool_prefix in PUBLISHABLE_COLLECTIONS:
        for publication in registry.list_records(Publication, record.org):
            if publication.spec.tool == f"{record.model.tool_prefix}__{record.name}":
                check_authorization_conflict(new_record.spec, publication.spec.credential)
    if record.model is Organization and new_record is None:
        for publication in registry.list_records(Publication, record.name):
            await PUBLICATIONS.remove_record(context, publication)


async def _get_source_tool(context: CollectionContext, org: str, tool: str) -> Record[Any]:
    kind, _, name = tool.partition("__")
    await context.registry.sync()
    source = context.registry.get_by_name(PUBLISHABLE_COLLECTIONS[kind].model, org, name)
    if source is None:
        raise make_validation_error("tool", "There is no such connector or MCP server.")
    if is_runner_server(source):
        raise make_validation_error("tool", "A server of the MCP runner cannot be published.")
    if find_installation(context, source):
        raise make_validation_error("tool", "A tool that was installed cannot be published again.")
    return source


def _build_definition(source: Record[Any], credential: CredentialMode) -> View:
    definition: View = from_json(source.text)
    # The import belongs to the publisher: an installed copy is not part of one.
    definition.pop("imported_from", None)
    if credential != "travels":
        definition.pop("discovery_auth", None)
    if credential == "none":
        definition["auth"] = NoAuth().model_dump()
    elif credential == "installer":
        definition["auth"] = source.spec.auth.model_dump(include=_PUBLIC_AUTH_FIELDS)
    return definition


def _is_outdated(context: CollectionContext, publication: Record[Publication]) -> bool:
    """Return True if the published tool has changed since the snapshot in `publication`."""
    spec = publication.spec
    kind, _, name = spec.tool.partition("__")
    model = PUBLISHABLE_COLLECTIONS[kind].model
    if (source := context.registry.get_by_name(model, publication.org, name)) is None:
        return False
    # Secrets are not compared, because the result would confirm a guess of the published one.
    if publication.sealed and source.updated_at > publication.updated_at:
        return True
    definition = _build_definition(source, spec.credential)
    return _omit_defaults(spec.tool, definition) != _omit_defaults(spec.tool, spec.definition)


def _read_definition(publication_text: str) -> View:
    publication = from_json(publication_text)
    return _omit_defaults(publication["tool"], publication["definition"])


def _omit_defaults(tool: str, definition: View) -> View:
    """Return `definition` without default values, which an earlier release may lack."""
    model = PUBLISHABLE_COLLECTIONS[tool.partition("__")[0]].model
    defaults = {
        name: to_jsonable_python(field.get_default(call_default_factory=True))
        for name, field in model.model_fields.items()
        if not field.is_required()
    }
    return {
        name: value
        for name, value in definition.items()
        if name not in defaults or value != defaults[name]
    }


async def propagate_update(
    context: CollectionContext,
    publication: Record[Publication],
    installations: list[Record[Installation]],
) -> None:
    """Upgrade the `installations` whose definition is unchanged, so they get a new secret.

    An unchanged definition needs no approval. Older versions are upgraded too, so that an
    interrupted save can be retried.
    """
    registry, definition = context.registry, _read_definition(publication.text)
    is_unchanged_by_version: dict[int, bool] = {}

    async def is_behind(installation: Record[Installation]) -> bool:
        version = installation.spec.publication_version
        # A later save may have finished first, and its secret must not be overwritten.
        if version >= publication.version:
            return False
        if version not in is_unchanged_by_version:
            [version_document] = await registry.storage.read_versions(
                publication.id, version + 1, 1
            )
            is_unchanged_by_version[version] = (
                _read_definition(version_document["text"]) == definition
            )
        return is_unchanged_by_version[version]

    async def upgrade_if_behind(org: str, installation_id: str) -> None:
        if (current := registry.get_record(Installation, org, installation_id)) and await is_behind(
            current
        ):
            await registry.write_records(
                await prepare_install(context, org, publication, InstallRequest(), current)
            )

    # An earlier save may write first, with the older secret. Each conflict advances the version.
    for installation in installations:
        upgrade = partial(upgrade_if_behind, installation.org, installation.id)
        await retry_on_conflict(registry, upgrade, error_codes=("stale",), max_attempts=None)
