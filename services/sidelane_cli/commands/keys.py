import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from sidelane_cli.commands.get import delete_entries, get_entries
from sidelane_cli.remote.options import AsJson, Url, Vars, VarsFromEnv
lazy from sidelane_cli.remote.connection import open_client
lazy from sidelane_cli.remote.key_value_args import coerce_values, collect_variables
lazy from sidelane_cli.remote.output import print_json, print_message

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def register_commands(app: typer.Typer) -> None:
    keys = typer.Typer(help="List, create and revoke API keys.", no_args_is_help=True)
    keys.command("list")(list_keys)
    keys.command("create")(create_key)
    keys.command("revoke")(revoke_keys)
    app.add_typer(keys, name="keys")


def list_keys(as_json: AsJson = False, url: Url = None) -> None:
    """List the organisation's keys."""
    get_entries("keys", as_json=as_json, url=url)


def create_key(
    name: Annotated[str | None, typer.Argument(help="By default, a random one.")] = None,
    scope: Annotated[
        list[str] | None, typer.Option(help="call (the default), read, manage or approve.")
    ] = None,
    tool: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="What it may call. By default, all.")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GLOB", help="Models that it may use. By default all, or none with --var."
        ),
    ] = None,
    requests_per_minute: Annotated[int | None, typer.Option(help="Its rate limit.")] = None,
    calls_per_day: Annotated[int | None, typer.Option(help="Its budget of tool calls.")] = None,
    tokens_per_day: Annotated[int | None, typer.Option(help="Its budget of tokens.")] = None,
    expires: Annotated[
        str | None, typer.Option(help="After 15m, 8h or 30d, or at a time with a zone.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="The user that it acts as, in forms.")] = None,
    end_user: Annotated[
        str | None, typer.Option(metavar="ID", help="The end user of all its requests.")
    ] = None,
    var: Vars = None,
    var_env: VarsFromEnv = None,
    open_var: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Beside bound variables, one that a request may send."),
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Create a key and print it, once. Variables are bound to it."""
    bound_variables = collect_variables(var, var_env)
    with open_client(url) as client:
        variable_schemas = {
            variable: schema
            for definition in (client.tools.list() if bound_variables else ())
            for variable, schema in definition.call_variables["properties"].items()
        }
        fields = {
            "name": name,
            "scopes": scope and [scope_name for entry in scope for scope_name in entry.split(",")],
            "policy": {
                "tools": tool or ["*"],
                "models": model or None,
                "requests_per_minute": requests_per_minute,
                "calls_per_day": calls_per_day,
                "tokens_per_day": tokens_per_day,
            },
            "expires_at": _parse_expiry(expires),
            "user": user,
            "end_user": end_user,
            "tool_variables": coerce_values(bound_variables, variable_schemas),
            "open_variables": open_var,
        }
        new_key = client.keys.create(fields)
    if as_json:
        print_json(new_key)
    else:
        print_message(
            f"Created {new_key.name}. Keep this key: it is not shown again.", to_stderr=True
        )
        print(new_key.key)


def revoke_keys(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Names or ids.")],
    url: Url = None,
) -> None:
    """Revoke keys."""
    delete_entries("keys", names, url=url)


def _parse_expiry(text: str | None) -> datetime | str | None:
    if match := re.fullmatch(r"(\d{1,6})([smhd])", text or ""):
        return datetime.now(UTC) + timedelta(**{_UNITS[match[2]]: int(match[1])})
    # The server would read a bare number as seconds since 1970.
    if text is not None and not re.match(r"\d{4}-", text):
        raise typer.BadParameter("write 15m, 8h, 30d or 2030-01-01T00:00Z", param_hint="--expires")
    return text
