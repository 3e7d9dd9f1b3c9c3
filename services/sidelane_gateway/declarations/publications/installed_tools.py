"""An installed tool is a copy in the installer's organisation. Only its installation edits it."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

from pydantic_core import from_json

from sidelane_core.errors import make_validation_error
from sidelane_core.sensitive_values import Secret
from sidelane_gateway.crud.collection import Collection, View
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.declarations.connectors import CONNECTORS
from sidelane_gateway.declarations.mcp_servers import MCP_SERVERS
from sidelane_runtime.records import Record
from sidelane_validation.publication import Installation, InstallRequest, Publication

PUBLISHABLE_COLLECTIONS: dict[str, Collection[Any]] = {"api": CONNECTORS, "mcp": MCP_SERVERS}


def find_installation(
    context: CollectionContext, installed_tool: Record[Any]
) -> Record[Installation] | None:
    return context.registry.get_by_secondary_key(_build_lookup_key(installed_tool.id))


def find_installed_tool(
    context: CollectionContext, installation: Record[Installation]
) -> Record[Any] | None:
    spec = installation.spec
    return context.registry.get_record(
        PUBLISHABLE_COLLECTIONS[spec.kind].model, installation.org, spec.tool_id
    )


def list_installations(
    context: CollectionContext, publication_id: str
) -> list[Record[Installation]]:
    installations = context.registry.list_records(Installation)
    return [
        installation
        for installation in installations
        if installation.spec.publication == publication_id
    ]


async def uninstall_tool(context: CollectionContext, installation: Record[Installation]) -> None:
    records = [installation, find_installed_tool(context, installation)]
    await context.registry.write_records(delete=[record for record in records if record])


async def prepare_install(
    context: CollectionContext,
    org: str,
    publication: Record[Publication],
    request: InstallRequest,
    previous: Record[Installation] | None = None,
) -> tuple[Record[Installation], Record[Any]]:
    """Validate and return the installation and its installed tool, without storing them."""
    spec, previous_tool = (
        publication.spec,
        find_installed_tool(context, previous) if previous else None,
    )
    kind: Any = spec.tool.partition("__")[0]
    fields: View = from_json(publication.text)["definition"]
    fields["name"] = request.name or (previous or publication).name
    overridden_names: list[str] = []
    if spec.credential == "travels":
        for field in request.model_fields_set - {"name"}:
            raise make_validation_error(
                field, f"The credential travels, so {field} is the publisher's to set."
            )
        _insert_secrets(fields, await context.vault.get_record_secrets(publication))
    else:
        overridden_names = _insert_installer_values(fields, spec, request, previous, previous_tool)
    installed_tool = await PUBLISHABLE_COLLECTIONS[kind].prepare_record(
        context, org, fields, previous_tool
    )
    installation_spec = Installation(
        name=installed_tool.name,
        publisher=publication.org,
        publication=publication.id,
        publication_version=publication.version,
        credential=spec.credential,
        kind=kind,
        tool_id=installed_tool.id,
        chosen=overridden_names,
    )
    return Record.from_spec(org, installation_spec, previous).copy_with(
        lookup=_build_lookup_key(installed_tool.id)
    ), installed_tool


def _insert_secrets(fields: View, secrets: Mapping[str, Secret]) -> None:
    for path, secret in secrets.items():
        *parent_keys, leaf_key = path.split(".")
        reduce(getitem, parent_keys, fields)[leaf_key] = secret


def _insert_installer_values(
    fields: View,
    spec: Publication,
    request: InstallRequest,
    previous: Record[Installation] | None,
    previous_tool: Record[Any] | None,
) -> list[str]:
    """Add the installer's new and previous values to `fields`. Return the install value names."""
    previous_fields: View = from_json(previous_tool.text) if previous_tool else {}
    overridden_names = previous.spec.chosen if previous else []
    published: View = fields["install_values"]
    for name in request.install_values.keys() - published.keys():
        raise make_validation_error(
            "install_values", f"The publication has no install value {name}."
        )
    installer_values = {
        name: previous_fields["install_values"][name]
        for name in overridden_names
        if name in published
    }
    installer_values |= request.install_values
    for name, entry in published.items():
        if entry["type"] == "secret" and name not in installer_values:
            raise make_validation_error(
                "install_values", f"Give your own value for the secret {name}."
            )
    published |= installer_values
    if discovery_auth := request.discovery_auth or previous_fields.get("discovery_auth"):
        fields["discovery_auth"] = discovery_auth
    if spec.credential == "installer":
        fields["auth"] = request.auth or previous_fields.get("auth")
        is_required = spec.definition["auth"]["type"] != "none"
        if not fields["auth"] or (is_required and (request.auth or {}).get("type") == "none"):
            raise make_validation_error("auth", "Give your own credential for this tool in auth.")
    elif request.auth is not None:
        raise make_validation_error("auth", "This publication takes no credential.")
    return sorted(installer_values)


def _build_lookup_key(tool_id: str) -> str:
    return f"installation of {tool_id}"
