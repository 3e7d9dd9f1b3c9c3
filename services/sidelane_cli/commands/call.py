from pathlib import Path
from typing import Annotated, Any

import typer

from sidelane_cli.errors import CommandError
from sidelane_cli.remote.options import AsJson, ToolArguments, ToolName, Url, Vars, VarsFromEnv
lazy from sidelane import ToolResult
lazy from sidelane_cli.remote.connection import open_client
lazy from sidelane_cli.remote.key_value_args import coerce_values, collect_variables, parse_pairs
lazy from sidelane_cli.remote.output import print_data, print_json, print_message
lazy from sidelane_cli.remote.yaml_files import read_file

# Distinct from exit codes 1 (rejected request) and 2 (usage error).
TOOL_ERROR_EXIT_CODE = 3

_FIELDS = ("arguments", "tool_variables")


def register_commands(app: typer.Typer) -> None:
    app.command("call")(call_tool)


def call_tool(
    tool: ToolName,
    arguments: ToolArguments = None,
    var: Vars = None,
    var_env: VarsFromEnv = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", "-f", help="YAML or JSON with arguments and tool_variables, or -."),
    ] = None,
    background: Annotated[
        bool, typer.Option("--background", help="Start a run, and print its id.")
    ] = False,
    idempotency_key: Annotated[
        str | None, typer.Option(help="A repeated call with this key runs once.")
    ] = None,
    end_user: Annotated[
        str | None, typer.Option(metavar="ID", help="Whom the call is for.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Call a tool, and print its result."""
    inputs, variables = _read_call_file(file) if file else ({}, {})
    with open_client(url, end_user=end_user) as client:
        definition = client.tools.get(tool)
        inputs |= coerce_values(
            parse_pairs(arguments or (), "argument"), definition.parameters.get("properties", {})
        )
        variables |= coerce_values(
            collect_variables(var, var_env), definition.call_variables["properties"]
        )
        if background:
            run = client.start(tool, inputs, variables=variables, idempotency_key=idempotency_key)
            print_json(run) if as_json else print(run.id)
            return
        result = client.call(tool, inputs, variables=variables, idempotency_key=idempotency_key)
    print_json(result) if as_json else _print_result(result)
    raise typer.Exit(TOOL_ERROR_EXIT_CODE if result.is_error else 0)


def _read_call_file(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    file = read_file(path)
    body = file.documents[0] if len(file.documents) == 1 else None
    if not isinstance(body, dict):
        raise CommandError(f"{file.name} must contain one mapping, with {' or '.join(_FIELDS)}.")
    for name, value in body.items():
        if name not in _FIELDS or not isinstance(value, dict | None):
            rule = f"Only {' and '.join(_FIELDS)} are allowed here, each as a mapping."
            raise CommandError(f"{file.get_location([0, name])}: {rule}")
    return body.get("arguments") or {}, body.get("tool_variables") or {}


def _print_result(result: ToolResult) -> None:
    if result.structured_content is not None and not result.is_error:
        print_json(result.structured_content)
    else:
        print_data(result.text)
    if other_types := {block["type"] for block in result.content} - {"text"}:
        print_message(
            f"It also has {', '.join(sorted(other_types))} content, which --json shows.",
            to_stderr=True,
        )
    for name, value in result.response_headers.items():
        print_message(f"{name}: {value}", to_stderr=True)
    failure_prefix = "The tool failed. " if result.is_error else ""
    print_message(
        f"{failure_prefix}Trace: {result.trace_id}",
        "red" if failure_prefix else None,
        to_stderr=True,
    )
