from typing import Annotated

import typer

from sidelane_cli.remote.options import AsJson, ToolArguments, ToolName, Url, Vars, VarsFromEnv
lazy from sidelane_cli.remote.connection import open_client
lazy from sidelane_cli.remote.key_value_args import coerce_values, collect_variables, parse_pairs
lazy from sidelane_cli.remote.output import print_data, print_json


def register_commands(app: typer.Typer) -> None:
    policies = typer.Typer(help="The rules that deny or hold tool calls.", no_args_is_help=True)
    policies.command("test")(evaluate_sample_call)
    app.add_typer(policies, name="policies")


def evaluate_sample_call(
    tool: ToolName,
    arguments: ToolArguments = None,
    var: Vars = None,
    var_env: VarsFromEnv = None,
    as_key: Annotated[str | None, typer.Option(help="The name or id of the calling key.")] = None,
    untrusted: Annotated[
        bool, typer.Option("--untrusted", help="Set conversation.untrusted.")
    ] = False,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Show which policies match a call, without running it."""
    with open_client(url) as client:
        definition = client.tools.get(tool)
        inputs = coerce_values(
            parse_pairs(arguments or (), "argument"), definition.parameters.get("properties", {})
        )
        variables = coerce_values(
            collect_variables(var, var_env), definition.call_variables["properties"]
        )
        result = client.policies.test(
            tool, inputs, variables=variables, key=as_key, untrusted=untrusted
        )
    if as_json:
        print_json(result)
        return
    print_data(result.decision)
    for match in result.matches:
        outcome = f"failed, because {match['error']}" if match["error"] else match["effect"]
        print_data(f"  {match['name']} on {match['tool']}: {outcome}")
