import os
from collections import Counter
from pathlib import Path
from typing import Annotated, NamedTuple, NoReturn
lazy import difflib

import typer

from sidelane_cli.errors import CommandError
from sidelane_cli.remote.options import AsJson, Url, complete_collection, resolve_collection
lazy from sidelane import Change, Conflict, InvalidRequest, NotFound
lazy from sidelane_cli.remote.connection import open_client
lazy from sidelane_cli.remote.declarations import Declarations, build_export_document
lazy from sidelane_cli.remote.output import print_data, print_json, print_message
lazy from sidelane_cli.remote.yaml_files import to_yaml

_COLOURS = {"created": "green", "updated": "yellow", "deleted": "red", "failed": "red"}
_DIFF_COLOURS = {"+": "green", "-": "red"}

Files = Annotated[
    list[Path], typer.Option("--file", "-f", help="A YAML or JSON file, a directory of them, or -.")
]
SetName = Annotated[
    str | None, typer.Option("--set", metavar="NAME", help="The set that the files declare.")
]
Prune = Annotated[
    bool, typer.Option("--prune", help="Delete what the set declared before and no longer does.")
]
TakeOver = Annotated[bool, typer.Option("--take-over", help="Move entries from other sets.")]
AllowEmpty = Annotated[bool, typer.Option("--allow-empty", help="Let --prune delete a whole set.")]


class _SetOptions(NamedTuple):
    name: str | None
    prune: bool
    take_over: bool
    allow_empty: bool


def register_commands(app: typer.Typer) -> None:
    app.command("apply")(apply_declarations)
    app.command("diff")(diff_declarations)
    app.command("rollback")(rollback_declaration)
    app.command("export")(export_declarations)


def apply_declarations(
    files: Files,
    set_name: SetName = None,
    prune: Prune = False,
    take_over: TakeOver = False,
    allow_empty: AllowEmpty = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Validate, and show a diff.")] = False,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Create or replace the declarations in the files, atomically."""
    options = _SetOptions(set_name, prune, take_over, allow_empty)
    changes = _send_files(files, options, url, dry_run=dry_run)
    if as_json:
        print_json(changes)
    else:
        for change in changes:
            _print_change(change, dry_run)
        summary = _summarize_changes(changes)
        print_message(f"Dry run, so nothing was applied: {summary}." if dry_run else f"{summary}.")
    if any(change.action == "failed" for change in changes):
        raise CommandError("Some entries failed. The others were applied.")


def diff_declarations(
    files: Files,
    set_name: SetName = None,
    prune: Prune = False,
    take_over: TakeOver = False,
    allow_empty: AllowEmpty = False,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Show what `apply` would change. Exit with 1 if there is a difference, and 2 on an error."""
    options = _SetOptions(set_name, prune, take_over, allow_empty)
    try:
        changes = _send_files(files, options, url, dry_run=True)
    except CommandError as error:
        print_message(f"sidelane: {error}", to_stderr=True)
        raise typer.Exit(2) from None
    # A dry run reports each entry with a secret as updated, since it does not compare secrets.
    differences = [c for c in changes if c.action == "deleted" or c.adopted or c.before != c.after]
    if as_json:
        print_json(differences)
    else:
        for change in differences:
            _print_change(change, True)
        print_message(f"Differences: {len(differences)}." if differences else "No differences.")
    raise typer.Exit(1 if differences else 0)


def rollback_declaration(
    collection: Annotated[str, typer.Argument(autocompletion=complete_collection)],
    name: str,
    version: Annotated[
        int | None, typer.Option("--to", min=1, help="The version. By default, the previous one.")
    ] = None,
    secret_variables: Annotated[
        list[str] | None,
        typer.Option("--secret-env", metavar="PATH=ENV", help="A secret to give again."),
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Restore an earlier version of a declaration, as a new version."""
    secrets = dict(map(_read_secret, secret_variables or ()))
    with open_client(url) as client:
        path = resolve_collection(client, collection)
        records = client.collection(*path.split("/"))
        current = records.get(name)
        try:
            list(records.versions(current.id, limit=1))
        except NotFound:
            raise CommandError(f"{path} have no version history.") from None
        if not (version := version or current.version - 1):
            raise CommandError(f"{path}/{name} has only one version.")
        try:
            record = records.restore(
                current.id, version, secrets=secrets, if_version=current.version
            )
        except InvalidRequest as error:
            messages = [problem.message for problem in error.problems] or [str(error)]
            if any(problem.field == "secrets" for problem in error.problems):
                messages.append("Give each secret with --secret-env PATH=ENV.")
            _abort_with_errors(messages)
    if as_json:
        print_json(record)
    else:
        print_message(f"Restored version {version} of {path}/{name}, as version {record.version}.")
    if set_name := record.get("managed_by"):
        message = f"warning: applying the set {set_name} reverts this. Change its source too."
        print_message(message, "yellow", to_stderr=True)


def export_declarations(
    collections: Annotated[
        list[str] | None,
        typer.Argument(help="By default, all of them.", autocompletion=complete_collection),
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Print declarations for `apply`, without their secrets."""
    with open_client(url) as client:
        content = build_export_document(client.export(*collections or ()))
    if not collections:
        print_message(
            "Secrets, keys, planned runs and installed tools are not exported.", to_stderr=True
        )
    if as_json:
        print_json(content)
    else:
        print_data(to_yaml(content).removesuffix("\n"))


def _send_files(
    files: list[Path], options: _SetOptions, url: str | None, *, dry_run: bool
) -> list[Change]:
    if (options.prune or options.take_over) and not options.name:
        raise CommandError("--prune and --take-over require --set NAME.")
    declarations = Declarations(files)
    if declarations.errors:
        _abort_with_errors(declarations.errors)
    if not declarations.entries and not (options.prune and options.allow_empty):
        hint = " To delete the whole set, add --allow-empty." if options.prune else ""
        raise CommandError(f"Nothing is declared in {', '.join(map(str, files))}.{hint}")
    with open_client(url) as client:
        try:
            return client.apply(
                (entry.declared for entry in declarations.entries),
                dry_run=dry_run,
                set_name=options.name,
                prune=options.prune,
                take_over=options.take_over,
            )
        except (InvalidRequest, Conflict) as error:
            _abort_with_errors(
                [declarations.format_problem(problem) for problem in error.problems] or [str(error)]
            )


def _read_secret(argument: str) -> tuple[str, str]:
    path, _, variable = argument.partition("=")
    # The message omits `argument`, which may contain the secret by mistake.
    if not (value := os.environ.get(variable)):
        raise CommandError("--secret-env takes PATH=ENV, where the variable ENV is set.")
    return path, value


def _summarize_changes(changes: list[Change]) -> str:
    counts = Counter(change.action for change in changes)
    return ", ".join(
        f"{counts[action]} {action}"
        for action in ("created", "updated", "unchanged", "deleted", "failed")
        if counts[action] or action not in ("deleted", "failed")
    )


def _abort_with_errors(errors: list[str]) -> NoReturn:
    print_message("\n".join(errors), to_stderr=True)
    raise CommandError("Nothing was applied.")


def _print_change(change: Change, with_diff: bool) -> None:
    label = f"{change.collection}/{change.name}"
    print_message(f"{change.action:<9}  {label}", _COLOURS.get(change.action))
    if with_diff:
        before, after = (
            to_yaml(b).replace("$keep: true", "(secret)").splitlines() if b else []
            for b in (change.before, change.after)
        )
        for line in list(difflib.unified_diff(before, after, lineterm=""))[3:]:
            print_message(
                "   ..." if line.startswith("@@") else f"  {line}", _DIFF_COLOURS.get(line[0])
            )
        if change.adopted:
            print_message("  ~it is taken over", "yellow")
        for path in change.secrets_set:
            print_message(f"  ~{path} is given; a dry run does not compare secrets", "yellow")
    if change.error:
        print_message(f"{label}: {change.error}", "red", to_stderr=True)
    for warning in change.warnings:
        print_message(f"warning: {label}: {warning}", "yellow", to_stderr=True)
