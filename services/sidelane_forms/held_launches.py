"""Binds a policy's approval of a launch to one payload and one revision of its form.

The arguments are part of every approval, so a required `expectedPayloadHash` binds the payload
without running the form's lookups before the approval.
"""

from typing import Any

from sidelane_contracts.calls import ToolCall
from sidelane_contracts.forms import FormToolCall
from sidelane_core.errors import ServiceError
from sidelane_core.parsing import parse_model
from sidelane_forms.context import FormsService, RequestContext
from sidelane_forms.errors import FormError
from sidelane_forms.js_values import hash_json
from sidelane_forms.tools.base import FormTool

# For a call that launches nothing. Its approval does not match a call that has become valid.
_NO_REVISION = ""


class MissingPayloadHashError(FormError):
    def __init__(self) -> None:
        message = (
            "A policy requires an approval of this call, so it needs expectedPayloadHash. "
            "Send the payloadHash from resolve_field, or from the preview of a relaunch."
        )
        super().__init__("invalid_request", message)


async def compute_call_revision(
    forms: FormsService,
    tool: FormTool[Any],
    call: FormToolCall | ToolCall,
    *,
    over_rest: bool = False,
) -> str:
    """Hash the form that `call` launches. Raise if `call` does not determine its payload."""
    try:
        context = await forms.create_request_context(
            call.caller, call.variables, over_rest=over_rest
        )
    except FormError as error:
        if error.is_retryable:
            raise
        return _NO_REVISION
    return await _compute_revision(context, tool, call.arguments)


async def verify_revision(
    context: RequestContext, tool: FormTool[Any], arguments: dict[str, Any], approved_revision: str
) -> None:
    """Reject a form edit since the approval check. `context` pins one version of the form."""
    if await _compute_revision(context, tool, arguments) != approved_revision:
        raise FormError("conflict", "The form was changed after its approval. Nothing was run.")


async def _compute_revision(
    context: RequestContext, tool: FormTool[Any], arguments: dict[str, Any]
) -> str:
    if tool.find_launch is None:
        return _NO_REVISION
    try:
        parsed = parse_model(tool.arguments, arguments)
        launch = await tool.find_launch(context, parsed)
    except ServiceError as error:
        if error.is_retryable:
            raise
        # The handler rejects the call.
        return _NO_REVISION
    if launch is None:
        return _NO_REVISION
    form = launch.form
    if launch.is_unpinned and not form.spec.allow_payload_change:
        raise MissingPayloadHashError
    return hash_json([form.fingerprint, *(item.fingerprint for item in form.subforms.values())])
