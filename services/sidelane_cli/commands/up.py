import contextlib
import os
import shlex
import signal
import textwrap
from pathlib import Path
from typing import Annotated

import typer
lazy import httpx

lazy from sidelane_cli.demo.demo import run_demo_stack
lazy from sidelane_cli.local.processes import supervise_processes
lazy from sidelane_cli.local.stack import LocalStack, run_local_stack

DATA_DIR = Path(".sidelane")


def register_commands(app: typer.Typer) -> None:
    app.command("up")(start_stack)


def start_stack(
    demo: Annotated[bool, typer.Option("--demo", help="Run a demo with a sample API.")] = False,
    port: Annotated[
        int, typer.Option(min=1, max=65535, envvar="SIDELANE_PORT", help="The gateway's port.")
    ] = 8080,
    data_dir: Annotated[Path, typer.Option(help="The directory for data and keys.")] = DATA_DIR,
) -> None:
    """Run NATS, MongoDB and every service on this machine."""
    run_stack = run_demo_stack if demo else run_local_stack
    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), run_stack(data_dir, port, os.environ) as stack:
        load_env_command = f"set -a; . {shlex.quote(str(stack.env_file.absolute()))}; set +a"
        commands = stack.suggestions or [
            'curl -s "$SIDELANE_URL/tools" -H "Authorization: Bearer $SIDELANE_KEY"'
        ]
        typer.secho(f"\nSidelane is ready at {stack.url}", bold=True)
        typer.echo(
            f"Open the console with this link, which works once:\n\n  {_create_link(stack)}\n"
        )
        typer.echo(f"Its API is described at {stack.url}/docs. In another terminal, try:\n")
        typer.echo(textwrap.indent("\n".join([load_env_command, *commands]), "  "))
        typer.echo("\nCtrl-C stops it.")
        supervise_processes(stack.children)


def _create_link(stack: LocalStack) -> str:
    headers = {"Authorization": f"Bearer {stack.key}"}
    with httpx.Client(base_url=stack.url, headers=headers, timeout=30, trust_env=False) as api:
        return f"{stack.url}{api.post('/auth/links').raise_for_status().json()['path']}"
