from pathlib import Path
from typing import Annotated

import typer

from sidelane_cli.errors import CommandError
lazy from sidelane_cli.contracts.files import generate_files


def register_commands(app: typer.Typer) -> None:
    app.command("contracts")(generate_contracts)


def generate_contracts(
    check: Annotated[bool, typer.Option("--check", help="Only compare them.")] = False,
) -> None:
    """Write proto/, the CRDs and the settings page from the code, in the current directory."""
    if not Path("libs/sidelane_contracts").is_dir():
        raise CommandError("Run this in the root of Sidelane's repository.")
    expected = {Path(name): text for name, text in generate_files().items()}
    obsolete = [path for path in Path("proto").rglob("*.json") if path not in expected]
    stale = [p for p, text in expected.items() if not p.exists() or p.read_text("utf-8") != text]
    if check and (stale or obsolete):
        names = ", ".join(map(str, stale + obsolete))
        raise CommandError(f"Out of date: {names}. Run `sidelane contracts`.")
    for path in obsolete:
        path.unlink()
    for path in stale:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(expected[path], "utf-8")
