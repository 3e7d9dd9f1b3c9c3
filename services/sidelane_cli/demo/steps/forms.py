"""A form is filled in step by step, up to the payload that a person would approve."""

import shutil
from pathlib import Path
from typing import Any

from sidelane_cli.demo.context import DemoContext, DemoSetup
from sidelane_cli.local.data_directory import create_data_directory

FORM = "New server"

_EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "forms"


def prepare_step(setup: DemoSetup) -> None:
    if setup.env.get("SIDELANE_FORMS_DIR"):
        return
    # A copy, so that the user can edit the forms and see the change at once.
    directory = setup.data_dir.absolute() / "demo-forms"
    if not directory.exists():
        create_data_directory(setup.data_dir)
        shutil.copytree(_EXAMPLES_DIRECTORY, directory)
    setup.env["SIDELANE_FORMS_DIR"] = str(directory)


def run_step(context: DemoContext) -> None:
    empty = _resolve_form(context, {})
    if "code" in empty:  # The user has configured another forms directory.
        return
    context.print_heading(f"An agent fills in the form '{FORM}'")
    context.print_line("Still missing", empty["missing"])
    values = {"site": "Amsterdam", "memory": 512}
    context.print_line("The agent sent", values)
    context.print_line("Validation errors", _resolve_form(context, values)["validationErrors"])
    values["memory"] = 8
    context.print_line("The agent sent", values)
    complete = _resolve_form(context, values)
    context.print_line("A person approves", complete.get("modeledExtravars"))
    context.print_line("", complete.get("payloadHash"))
    context.suggest_post("/forms/mcp", _build_resolve_request(values))


def _build_resolve_request(values: dict[str, Any]) -> dict[str, Any]:
    call = {"name": "resolve_field", "arguments": {"form": FORM, "values": values}}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}


def _resolve_form(context: DemoContext, values: dict[str, Any]) -> Any:
    return context.send_request("POST", "/forms/mcp", _build_resolve_request(values))["result"][
        "structuredContent"
    ]
