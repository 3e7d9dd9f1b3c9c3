import typer

from sidelane_cli.errors import CommandError
from sidelane_cli.remote.options import Url
lazy from sidelane_cli.remote.connection import open_client


def register_commands(app: typer.Typer) -> None:
    vault = typer.Typer(help="The keys that protect stored secrets.", no_args_is_help=True)
    vault.command("rotate")(rotate_keys)
    app.add_typer(vault, name="vault")


def rotate_keys(url: Url = None) -> None:
    """Put every stored secret under the vault's transit key, or else its first encryption key."""
    with open_client(url) as client:
        rotation = client.request("POST", "/vault/rotate")
    if unreadable := rotation["unreadable"]:
        raise CommandError(
            f"Rotated, but {unreadable} data keys are under an encryption key that the vault "
            "lacks. Add it and rotate again, or give those secrets again."
        )
    typer.echo("Rotated. Every encryption key but the first can be removed (with transit, all).")
