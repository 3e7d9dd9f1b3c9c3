from typing import Annotated

import typer

from sidelane_cli.errors import CommandError
from sidelane_contracts.services import SERVICES
lazy from sidelane_cli.nats_config import render_accounts
lazy from sidelane_core.errors import ServiceError
lazy from sidelane_core.parsing import parse_model
lazy from sidelane_validation.identity import Organization


def register_commands(app: typer.Typer) -> None:
    app.command("nats-accounts")(print_nats_accounts)


def print_nats_accounts(
    organizations: Annotated[
        list[str] | None, typer.Argument(help="Organisations whose services connect to NATS.")
    ] = None,
    operator: Annotated[
        bool, typer.Option("--operator", help="Add the user `sidelane`, with all permissions.")
    ] = False,
    colocate: Annotated[
        bool,
        typer.Option("--colocate", help="Let the user `gateway` serve dispatch and mcp-proxy."),
    ] = False,
) -> None:
    """Print NATS accounts: a user for each service, and an account for each organisation."""
    names = list(dict.fromkeys(organizations or ()))
    try:
        for name in names:
            parse_model(Organization, {"name": name})
    except ServiceError as error:
        raise CommandError(f"Invalid organisation: {error.message}") from None
    print(render_accounts(list(SERVICES), names, operator=operator, is_colocated=colocate), end="")
