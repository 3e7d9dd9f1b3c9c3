import json
from pathlib import Path
from typing import Annotated
lazy import asyncio

import typer

from sidelane_cli.errors import CommandError
lazy from sidelane_forms.definitions.loader import load_definitions
lazy from sidelane_forms.definitions.regexes import find_regex_errors


def register_commands(app: typer.Typer) -> None:
    forms = typer.Typer(help="Work with form files.", no_args_is_help=True)
    forms.command("check")(check_forms)
    app.add_typer(forms, name="forms")


def check_forms(
    path: Annotated[Path, typer.Argument(help="A forms directory, or one file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check form files, with no server and without evaluating anything."""
    if not path.exists():
        raise CommandError(f"{path} does not exist.")
    definitions = load_definitions(path)
    definitions.errors += asyncio.run(find_regex_errors(definitions))
    findings = {"error": definitions.errors, "warning": definitions.warnings}
    if as_json:
        lists = {
            f"{label}s": [finding._asdict() for finding in items]
            for label, items in findings.items()
        }
        typer.echo(
            json.dumps({"forms": list(definitions.forms), **lists}, indent=2, ensure_ascii=False)
        )
    else:
        directory = path if path.is_dir() else path.parent
        for label, items in findings.items():
            for file, line, message in items:
                typer.echo(f"{directory / file}:{line}: {label}: {message}")
        counts = {"form": definitions.forms, **findings}.items()
        typer.echo(
            ", ".join(f"{len(items)} {label}{'s' * (len(items) != 1)}" for label, items in counts)
        )
    raise typer.Exit(1 if definitions.errors else 0)
