"""The approved payload is launched, and a modified payload is rejected."""

from typing import Any

from sidelane_cli.demo.context import DemoContext
from sidelane_cli.demo.steps import forms


def run_step(context: DemoContext) -> None:
    values = {"site": "Amsterdam", "memory": 8}
    approved_hash = _call_form_tool(context, "resolve_field", values=values).get("payloadHash")
    if approved_hash is None:  # The user has configured another forms directory.
        return
    context.print_heading("Only that payload is launched")
    rejection = _call_form_tool(
        context, "launch_job", values=values | {"memory": 64}, expectedPayloadHash=approved_hash
    )
    context.print_line("With 64 GB instead", rejection.get("code"))
    launch_result = _call_form_tool(
        context, "launch_job", values=values, expectedPayloadHash=approved_hash
    )
    if "id" not in launch_result:
        context.print_line("As approved", launch_result["error"])
        return
    job = context.poll_until(
        f"/api/v2/job/{launch_result['id']}", lambda job: job["status"] != "running"
    )
    context.print_line("As approved", f"job {job['id']}: {job['status']}")
    for line in job["output"].splitlines():
        if '"msg"' in line:
            context.print_line("The playbook said", line.partition(":")[2].strip())


def _call_form_tool(context: DemoContext, tool: str, **arguments: Any) -> Any:
    return context.api.post(f"/api/v2/tools/{tool}", json={"form": forms.FORM, **arguments}).json()
