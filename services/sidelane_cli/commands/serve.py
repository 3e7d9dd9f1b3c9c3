import importlib
import os
from importlib.util import find_spec
from typing import Annotated

import typer

from sidelane_cli.errors import CommandError
from sidelane_contracts.services import OPERATOR, SERVICES, STANDALONE_SERVICES, get_package_name
lazy from sidelane_cli.local.workers import run_workers
lazy from sidelane_cli.service_loader import load_services
lazy from sidelane_runtime import lifecycle


def register_commands(app: typer.Typer) -> None:
    app.command("serve")(run_services)


def run_services(
    names: Annotated[list[str], typer.Argument(metavar="NAME...")],
    workers: Annotated[
        int, typer.Option(min=1, max=64, help="Processes to run. They share the gateway's port.")
    ] = 1,
) -> None:
    """Run the named services in one process, on an existing NATS and MongoDB.

    mcp-runner and operator each run alone, and use neither.
    """
    for name in names:
        if name not in (choices := (*SERVICES, *STANDALONE_SERVICES)):
            raise CommandError(f"There is no service {name}. Choose from: {', '.join(choices)}.")

    for name in STANDALONE_SERVICES:
        if name in names:
            raise typer.Exit(_run_standalone_service(name, names, workers))

    if workers > 1:
        raise typer.Exit(run_workers(names, os.environ, workers))

    services = load_services(names, os.environ)
    raise typer.Exit(lifecycle.run_services(services))


def _run_standalone_service(name: str, names: list[str], workers: int) -> int:
    if set(names) != {name}:
        raise CommandError(
            f"Run {name} alone: its process must not have NATS or MongoDB credentials."
        )
    if workers > 1:
        raise CommandError(f"{name} has one replica, and does not accept --workers.")
    if name == OPERATOR and find_spec("kopf") is None:
        raise CommandError("The operator needs kopf. Install sidelane[operator].")
    exit_code: int = importlib.import_module(f"{get_package_name(name)}.service").run_service()
    return exit_code
