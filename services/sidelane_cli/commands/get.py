from collections.abc import Sequence
from typing import Annotated, Any

import typer

from sidelane_cli.errors import CommandError
from sidelane_cli.remote.options import (
    READ_ONLY_COLLECTIONS,
    AsJson,
    Url,
    complete_collection,
    resolve_collection,
)
lazy from sidelane import Conflict, NotFound
lazy from sidelane_cli.remote.connection import open_client
lazy from sidelane_cli.remote.output import print_data, print_json, print_message, print_table
lazy from sidelane_cli.remote.yaml_files import to_yaml

CollectionArgument = Annotated[
    str,
    typer.Argument(
        metavar="COLLECTION", help="Such as api_connectors.", autocompletion=complete_collection
    ),
]

_COLUMNS = {
    "tools": "name required_tool_variables description",
    "runs": "id kind target status created_at",
    "usage": "key tool model calls errors model_calls input_tokens output_tokens",
    "issuers": "name issuer audience description",
    "connections": "id oauth_client end_user status scope updated_at",
    "keys": "name id scopes user expires_at",
}
# For other collections. A column that is empty in every row is omitted.
_DEFAULT_COLUMNS = "name version tool_name status provider model next_run_at description"
_DEFAULT_RUN_LIMIT = 100


def register_commands(app: typer.Typer) -> None:
    app.command("get")(get_entries)
    app.command("delete")(delete_entries)


def get_entries(
    collection: CollectionArgument,
    name: Annotated[str | None, typer.Argument(help="A name or id. Without it, all.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"At most this many. For runs, {_DEFAULT_RUN_LIMIT}.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """List a collection, or tools, runs or usage. Or show one entry."""
    result: Any
    with open_client(url) as client:
        collection = resolve_collection(client, collection)
        if name is not None:
            result = dict(client.collection(*collection.split("/")).get(name))
        elif collection == "usage":
            result = client.usage().data[:limit]
        else:
            limit = limit or (_DEFAULT_RUN_LIMIT if collection == "runs" else None)
            result = list(client.collection(*collection.split("/")).list(limit=limit))
    if as_json:
        print_json(result)
    elif name is not None:
        print_data(to_yaml(result).removesuffix("\n"))
    else:
        print_table(_select_columns(collection, result), result)


def delete_entries(
    collection: CollectionArgument,
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Names or ids.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, for an organisation.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Delete users even if they own schedules.")
    ] = False,
    url: Url = None,
) -> None:
    """Delete entries of a collection."""
    with open_client(url) as client:
        collection = resolve_collection(client, collection)
        if collection in READ_ONLY_COLLECTIONS:
            raise CommandError(f"The list of {collection} can only be read.")
        if force and collection != "users":
            raise CommandError("--force applies only to users.")
        entries = client.collection(*collection.split("/"))
        # All are looked up first, so that a mistyped name deletes nothing.
        names_by_id = {}
        for name in names:
            try:
                names_by_id[entries.get(name).id] = name
            except NotFound:
                raise CommandError(f"There is no {collection}/{name}.") from None
        if collection == "organizations" and not yes:
            typer.confirm("Delete them with their keys and declarations?", abort=True, err=True)
        for entry_id, name in names_by_id.items():
            try:
                (client.revoke_user if force else entries.delete)(entry_id)
            except Conflict as error:
                if collection != "users" or force:
                    raise
                raise CommandError(f"{error} --force sends that request.") from None
            print_message(f"deleted  {collection}/{name}")


def _select_columns(collection: str, rows: Sequence[dict[str, Any]]) -> list[str]:
    if collection in _COLUMNS:
        return _COLUMNS[collection].split()
    return [c for c in _DEFAULT_COLUMNS.split() if any(row.get(c) for row in rows)] or ["name"]
