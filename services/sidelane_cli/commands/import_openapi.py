import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any
lazy import json

import typer

from sidelane_cli.errors import CommandError
from sidelane_cli.remote.options import AsJson, Url
lazy from sidelane import ImportReport
lazy from sidelane_cli.remote.connection import open_client
lazy from sidelane_cli.remote.key_value_args import parse_pairs
lazy from sidelane_cli.remote.output import print_json, print_message
lazy from sidelane_cli.remote.yaml_files import read_file

_COLOURS = {"created": "green", "updated": "yellow", "removed": "red"}
_TIMEOUT_SECONDS = 300
_MAX_VALUE_CHARS = 200


def register_commands(app: typer.Typer) -> None:
    app.command("import")(import_document)


def _define_list_option(flag: str, metavar: str, help_text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{help_text} Repeatable.")


def import_document(
    file: Annotated[Path, typer.Argument(help="A Swagger or OpenAPI document, or -.")],
    name: Annotated[str | None, typer.Option(help="The import to create or update.")] = None,
    base_url: Annotated[str | None, typer.Option(help="The API's URL, with its path.")] = None,
    prefix: Annotated[str | None, typer.Option(help="Prepended to each name.")] = None,
    operations: Annotated[
        list[str] | None,
        _define_list_option("--operation", "GLOB", "An operationId, or `GET /path`."),
    ] = None,
    variables: Annotated[
        list[str] | None,
        _define_list_option("--variable", "PARAMETER=NAME", "Maps a parameter to a variable."),
    ] = None,
    secret_variables: Annotated[
        list[str] | None,
        _define_list_option("--secret-variable", "PARAMETER=NAME", "The same, for a secret."),
    ] = None,
    security: Annotated[
        list[str] | None,
        _define_list_option("--security", "SCHEME=NAME", "Maps a scheme to a secret variable."),
    ] = None,
    security_prefixes: Annotated[
        list[str] | None,
        _define_list_option("--security-prefix", "SCHEME=TEXT", "The text before the secret."),
    ] = None,
    auth_env: Annotated[
        str | None,
        typer.Option(
            metavar="ENV", help="An environment variable with a connector's auth as JSON."
        ),
    ] = None,
    timeout_seconds: Annotated[float | None, typer.Option(help="Each call's timeout.")] = None,
    allow_nested: Annotated[
        bool | None,
        typer.Option(help="Import an operation although a model can set a mapped field."),
    ] = None,
    remove_missing: Annotated[
        bool, typer.Option("--remove-missing", help="Delete connectors without an operation.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Also replace edited and unrelated connectors.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the changes.")] = False,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Create or update a connector for each operation of an OpenAPI document."""
    source = read_file(file)
    if len(source.documents) != 1:
        cause = "contains several YAML documents" if source.documents else "is empty"
        raise CommandError(f"{source.name} {cause}.")
    variable_choices = parse_pairs(variables or (), "--variable") | {
        parameter: {"name": variable, "secret": True}
        for parameter, variable in parse_pairs(secret_variables or (), "--secret-variable").items()
    }
    with open_client(url, timeout=_TIMEOUT_SECONDS) as client:
        report = client.import_openapi(
            source.documents[0],
            name=name,
            base_url=base_url,
            prefix=prefix,
            operations=operations or None,
            variables=variable_choices or None,
            security=_parse_security(security or [], security_prefixes or []) or None,
            auth=_read_auth(auth_env) if auth_env else None,
            timeout_seconds=timeout_seconds,
            allow_nested=allow_nested,
            remove_missing=remove_missing,
            overwrite=overwrite,
            preview=dry_run,
        )
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    if report.skipped and not report.imported:
        raise CommandError("No operation was imported.")


def _parse_security(entries: list[str], prefix_entries: list[str]) -> dict[str, Any]:
    names = parse_pairs(entries, "--security")
    prefixes = parse_pairs(prefix_entries, "--security-prefix")
    for scheme in prefixes.keys() - names.keys():
        raise CommandError(f"--security-prefix names {scheme}, which no --security maps.")
    return {scheme: {"name": names[scheme], "prefix": prefixes.get(scheme)} for scheme in names}


def _read_auth(variable: str) -> Any:
    try:
        return json.loads(os.environ[variable])
    except KeyError, ValueError:
        raise CommandError("--auth-env must name an environment variable that has JSON.") from None


def _print_report(report: ImportReport) -> None:
    for entry in report.imported:
        if entry["action"] == "unchanged":
            continue
        _print_action(entry)
        for change in entry["changes"]:
            before, after = (_format_value(change[key]) for key in ("before", "after"))
            print_message(f"  {'.'.join(change['path'])}: {before} -> {after}")
        for warning in entry["warnings"]:
            print_message(f"warning: {entry['name']}: {warning}", "yellow", to_stderr=True)
    others = [entry | {"action": "skipped"} for entry in report.skipped] + report.missing
    for entry in others:
        _print_action(entry)
        if entry["action"] != "removed":
            reason = entry["reason"] or "It is not in the document. --remove-missing deletes it."
            print_message(f"  {reason}")
    counts = Counter(entry["action"] for entry in report.imported + others)
    summary = ", ".join(f"{count} {action}" for action, count in counts.items())
    heading = "Dry run, so nothing was stored" if report.preview else f"Import {report.name}"
    print_message(f"{heading}: {summary}.")


def _print_action(entry: dict[str, Any]) -> None:
    line = f"{entry['action']:<9}  {entry['name']}  ({entry['operation']})"
    print_message(line, _COLOURS.get(entry["action"]))


def _format_value(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_VALUE_CHARS else f"{text[:_MAX_VALUE_CHARS]}..."
