"""The `sidelane` command."""

import sys
from collections.abc import Callable, Sequence

import typer

from sidelane_cli.commands import (
    apply,
    approvals,
    call,
    contracts,
    doctor,
    events,
    forms,
    get,
    import_openapi,
    keys,
    nats_accounts,
    policies,
    serve,
    up,
    vault,
)
from sidelane_cli.errors import CommandError
from sidelane_cli.service_loader import hide_modules

COMMANDS: Sequence[Callable[[typer.Typer], None]] = (
    apply.register_commands,
    approvals.register_commands,
    call.register_commands,
    contracts.register_commands,
    doctor.register_commands,
    events.register_commands,
    forms.register_commands,
    get.register_commands,
    import_openapi.register_commands,
    keys.register_commands,
    nats_accounts.register_commands,
    policies.register_commands,
    serve.register_commands,
    up.register_commands,
    vault.register_commands,
)


def build_app() -> typer.Typer:
    app = typer.Typer(
        name="sidelane",
        help="A tool gateway that keeps per-request values away from the model.",
        no_args_is_help=True,
        # Rich tracebacks can print local variables, which contain keys.
        pretty_exceptions_enable=False,
        # Loading Rich would double the time that --help takes.
        rich_markup_mode=None,
    )
    for register_commands in COMMANDS:
        register_commands(app)
    return app


def main() -> None:
    try:
        # httpx imports its own command line, with Rich and Pygments, if they are installed.
        with hide_modules(["httpx._main"]):
            build_app()(prog_name="sidelane")
    except CommandError as error:
        sys.exit(f"sidelane: {error}")
