"""Launches an AWX job template or workflow template, and polls its job.

AWX itself marks the extra vars of a launch as text that is never evaluated.
"""

import asyncio

from sidelane_egress import EgressError
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.output import JobOutputWriter
from sidelane_forms.jobs.plan import JobStep
from sidelane_forms.jobs.runners.awx_api import AwxClient
from sidelane_forms.jobs.runners.awx_jobs import JobPoller, describe_job, get_job_path
from sidelane_forms.jobs.runners.step_context import StepContext
from sidelane_forms.js_values import JsonObject

# AWX ignores a launch field unless the template has `ask_NAME_on_launch`.
_PROMPT_NAMES = {"job_tags": "tags", "credentials": "credential"}
_TEMPLATE_COLLECTIONS = {"job": "job_templates", "workflow_job": "workflow_job_templates"}


async def run_step(step_context: StepContext, output: JobOutputWriter) -> bool:
    step = step_context.step
    client = AwxClient(step_context.forms.egress, step_context.get_credential(step.awx))
    template = await _find_template(client, step.template)
    body = await _build_launch_body(client, step, template)
    await _require_launch_prompts(
        client, template, body, [*step_context.arguments, *step_context.credential_vars]
    )
    if template["type"] == "workflow_job_template":
        scope = {"inventory": step.inventory, "limit": step.limit, "tags": step.tags}
        prompts = [name for name, value in scope.items() if value]
        await _validate_node_prompts(client, template, prompts, visited_paths=set())
    body["extra_vars"] = step_context.extravars | step_context.credential_vars
    # Shielded, because an abort during this request still needs the id of the job to cancel.
    launch_task = asyncio.create_task(
        client.send_request(f"{_get_template_path(template)}/launch", body)
    )
    try:
        launched_job = await asyncio.shield(launch_task)
        await output.write(f"{describe_job(launched_job)} was launched.\n")
        job = await JobPoller(client, launched_job, output).wait_until_ended()
    except asyncio.CancelledError:
        if step_context.run_context.cancelled:
            await _cancel_job(client, launch_task, output)
        raise
    await output.write(f"AWX job ended as {job['status']}. {job.get('job_explanation', '')}\n")
    return bool(job["status"] == "successful")


async def _find_template(client: AwxClient, name: str) -> JsonObject:
    for collection in _TEMPLATE_COLLECTIONS.values():
        if template := await client.find_by_name(collection, name):
            return template
    raise FormError("not_found", f"AWX has no job template or workflow template named '{name}'.")


def _get_template_path(template: JsonObject) -> str:
    return f"{template['type']}s/{template['id']}"


async def _merge_credentials(
    client: AwxClient, template: JsonObject, names: list[str]
) -> list[int]:
    """Return the credential ids to launch `template` with: `names`, merged with its defaults.

    AWX rejects a list that drops a template's credential without one of the same type.
    """
    requested = [await client.get_by_name("credentials", name) for name in names if name]
    defaults = []
    if requested and template["type"] == "job_template":
        defaults = await client.list_all(f"{_get_template_path(template)}/credentials")
    if {credential["id"] for credential in requested} <= {
        credential["id"] for credential in defaults
    }:
        return []
    replaced_types = {_get_credential_type(credential) for credential in requested}
    retained = [
        credential
        for credential in defaults
        if _get_credential_type(credential) not in replaced_types
    ]
    return [credential["id"] for credential in (*retained, *requested)]


def _get_credential_type(credential: JsonObject) -> tuple[int, str]:
    """Return the type key of `credential`. A job has one per type, but one Vault per `vault_id`."""
    vault_id = credential["inputs"].get("vault_id", "") if credential["kind"] == "vault" else ""
    return credential["credential_type"], vault_id


async def _build_launch_body(client: AwxClient, step: JobStep, template: JsonObject) -> JsonObject:
    if len(step.inventory) > 1:
        raise FormError("invalid_request", "An AWX job takes one inventory.")
    inventory = await client.resolve_ids("inventories", step.inventory)
    environment = await client.resolve_ids("execution_environments", [step.execution_environment])
    credentials = await _merge_credentials(client, template, step.awx_credentials)
    launch_fields = {
        "inventory": inventory and inventory[0],
        "execution_environment": environment and environment[0],
        "instance_groups": await client.resolve_ids("instance_groups", step.instance_groups),
        "credentials": credentials,
        "job_tags": step.tags,
        "limit": step.limit,
        "scm_branch": step.scm_branch,
        "job_type": step.check and "check",
        "diff_mode": step.diff,
        "verbosity": step.verbose and template.get("ask_verbosity_on_launch") and 3,
    }
    return {
        name: value
        for name, value in launch_fields.items()
        if value and value != template.get(name)
    }


async def _require_launch_prompts(
    client: AwxClient, template: JsonObject, body: JsonObject, variables: list[str]
) -> None:
    """Reject a launch if `template` would ignore a field of `body` or one of `variables`.

    Otherwise a dry run on one host could become a real run on all hosts.
    """
    names = [_PROMPT_NAMES.get(name, name) for name in body]
    ignored = [name for name in names if not template.get(f"ask_{name}_on_launch")]
    if variables and not template.get("ask_variables_on_launch"):
        survey_variables = set()
        if template.get("survey_enabled"):
            survey = await client.send_request(f"{_get_template_path(template)}/survey_spec")
            survey_variables = {question["variable"] for question in survey.get("spec", [])}
        ignored += [f"the variable {name}" for name in variables if name not in survey_variables]
    if ignored:
        message = f"The template would ignore {', '.join(ignored)}. Set it to prompt on launch."
        raise FormError("invalid_request", message)


async def _validate_node_prompts(
    client: AwxClient, workflow: JsonObject, prompts: list[str], visited_paths: set[str]
) -> None:
    """Reject `workflow` if a node's template lacks one of `prompts`.

    Such a node ignores the workflow's value and runs unrestricted.
    """
    if not prompts:
        return
    for node in await client.list_all(f"{_get_template_path(workflow)}/workflow_nodes"):
        summary = node["summary_fields"].get("unified_job_template", {})
        if not (collection := _TEMPLATE_COLLECTIONS.get(summary.get("unified_job_type"))):
            continue
        if (path := f"{collection}/{summary['id']}") in visited_paths:
            continue
        visited_paths.add(path)
        template = await client.send_request(path)
        if ignored := [name for name in prompts if not template.get(f"ask_{name}_on_launch")]:
            message = (
                f"The workflow's template '{template['name']}' would ignore {', '.join(ignored)}."
                " Set it to prompt on launch."
            )
            raise FormError("invalid_request", message)
        if template["type"] == "workflow_job_template":
            await _validate_node_prompts(client, template, prompts, visited_paths)


async def _cancel_job(
    client: AwxClient, launch_task: asyncio.Task[JsonObject], output: JobOutputWriter
) -> None:
    try:
        await client.send_request(f"{get_job_path(await launch_task)}/cancel", {})
    except (EgressError, FormError) as error:
        await output.write(f"The AWX job could not be cancelled. {error.message}\n")
