"""Sends form tool calls from `/forms/mcp`, `/api/v2` and the assistant through the pipeline."""

from functools import partial
from typing import Any

from pydantic.alias_generators import to_camel

from sidelane_contracts.calls import ToolCall, ToolRef, ToolResult
from sidelane_contracts.forms import FORM_TIMEOUT_SECONDS, TOOL_PREFIX, FormToolCall
from sidelane_contracts.forms_api.operations import LIST_APPROVALS
from sidelane_core.errors import ServiceError
from sidelane_core.parsing import parse_model
from sidelane_forms.context import FormsService
from sidelane_forms.errors import FormError
from sidelane_forms.held_calls import mask_form_arguments
from sidelane_forms.held_launches import MissingPayloadHashError, compute_call_revision
from sidelane_forms.tool_registry import FormToolRegistry, build_error_result
from sidelane_forms.tools.base import FormTool
from sidelane_runtime.bus import Bus
from sidelane_tools.approvals.content import PASSWORD_MASKER
from sidelane_tools.tool import Tool
from sidelane_validation.parameters import NO_PARAMETERS, Parameters


async def call_form_tool(
    forms: FormsService,
    tool_registry: FormToolRegistry[Any],
    request: FormToolCall,
    *,
    over_rest: bool = False,
) -> ToolResult:
    form_tool = tool_registry.tools.get(request.tool)
    if form_tool is None:
        raise ServiceError("not_found", "There is no such tool.")

    # Set only if a policy requires an approval.
    approved_revision: str | None = None

    async def fetch_revision(_: Bus, call: ToolCall) -> str:
        nonlocal approved_revision
        approved_revision = await compute_call_revision(forms, form_tool, call, over_rest=over_rest)
        return approved_revision

    async def run_handler(call: ToolCall) -> ToolResult:
        prepared_fields = {"arguments": call.arguments, "variables": call.variables}
        as_agent = request.as_agent or not over_rest
        return await tool_registry.call_tool(
            form_tool,
            request.model_copy(update=prepared_fields),
            as_agent=as_agent,
            approved_revision=approved_revision,
        )

    caller, name = request.caller, TOOL_PREFIX + form_tool.name
    policy_name = form_tool.policy_name or form_tool.name
    # This `Tool` is never listed, so it needs no description or schema.
    tool = Tool(
        name=name,
        kind="forms",
        description="",
        parameters=Parameters(NO_PARAMETERS),
        executor=run_handler,
        ref=ToolRef(org=caller.org, id=name, version=1),
        timeout=FORM_TIMEOUT_SECONDS,
        forwarded_variables=None,
        idempotent=not form_tool.is_mutating,
        read_only=not form_tool.is_mutating,
        policy_name=TOOL_PREFIX + policy_name,
        # It is part of `GET /approvals`, and a reviewer's inbox cannot wait for a reviewer.
        is_exempt_from_policies=form_tool.name == LIST_APPROVALS.name,
        # The console polls the read-only REST operations, which would flood the audit log.
        is_audited=form_tool.is_mutating or not over_rest,
        # A missing role takes precedence over invalid arguments, and only the handler knows roles.
        validates_own_arguments=True,
        normalize_arguments=partial(_normalize_arguments, form_tool),
        fetch_revision=fetch_revision if form_tool.find_launch else None,
    )
    # A policy that was written just before this call applies to it.
    await forms.runtime.registry.sync_if_behind()
    try:
        with PASSWORD_MASKER.set(partial(_mask_passwords, forms, form_tool)):
            return await forms.runs.tools.invoke_tool(
                caller, tool, request.arguments, request.variables
            )
    except MissingPayloadHashError as error:
        return build_error_result(error)
    except ServiceError as error:
        if error.code in ("policy_denied", "approval_required") and not over_rest:
            return build_error_result(error)
        if error.code != "forbidden":
            raise
        # Clients of the form tools expect a denial as a result with the code `access_denied`.
        is_allowed_by_key = caller.can_call_tool(TOOL_PREFIX + policy_name)
        message = error.summary if is_allowed_by_key else f"This key may not call {policy_name}."
        return build_error_result(FormError("access_denied", message))


async def _mask_passwords(
    forms: FormsService, form_tool: FormTool[Any], arguments: dict[str, Any]
) -> dict[str, Any]:
    form_name = _normalize_arguments(form_tool, arguments).get("form")
    return await mask_form_arguments(forms, form_name, arguments)


def _normalize_arguments(form_tool: FormTool[Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Coerce `arguments` as the handler will, and add the names that the MCP tools use for them."""
    try:
        parsed = parse_model(form_tool.arguments, arguments)
    except ServiceError:
        # The handler rejects them.
        return arguments
    by_name = parsed.model_dump(mode="json", exclude_unset=True)
    by_alias: dict[str, Any] = parsed.model_dump(mode="json", exclude_unset=True, by_alias=True)
    return by_alias | {to_camel(name): value for name, value in by_name.items()}
