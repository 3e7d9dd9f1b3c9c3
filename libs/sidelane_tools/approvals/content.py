"""What a reviewer sees of a held call."""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any

from pydantic_core import from_json

from sidelane_contracts.forms import MASK_PASSWORDS, HeldArguments
from sidelane_core.masking import Masker
from sidelane_core.masking.secret_keys import mask_secret_keys
from sidelane_core.sensitive_values import Variables
from sidelane_runtime.bus import Bus
from sidelane_tools.approvals.binding import list_secret_names
from sidelane_tools.approvals.documents import ApprovalContent
from sidelane_tools.catalog import CatalogSnapshot
from sidelane_tools.prepared_call import PreparedCall
from sidelane_tools.tool import Tool

type PasswordMasker = Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]

# Set around a call by the forms service, which alone knows the fields that are passwords.
# Other services request `MASK_PASSWORDS` from it.
PASSWORD_MASKER: ContextVar[PasswordMasker | None] = ContextVar("password_masker", default=None)


async def build_content(
    bus: Bus, snapshot: CatalogSnapshot, call: PreparedCall, tools: Sequence[Tool]
) -> ApprovalContent:
    """Describe `call` without its secrets. `tools` is the result of `list_involved_tools`."""
    masker = _build_secret_masker(snapshot, call.variables)
    # A form's passwords are arguments, not variables.
    is_form_tool, is_in_job = call.target.kind == "forms", call.caller.entrance == "job"
    has_form_values, job_run = is_form_tool or is_in_job, call.caller.parent if is_in_job else None

    async def mask_arguments(arguments: dict[str, Any]) -> Any:
        if mask_passwords := PASSWORD_MASKER.get():
            arguments = await mask_passwords(arguments)
        elif has_form_values:
            request = HeldArguments(arguments=arguments, is_form_tool=is_form_tool, job_run=job_run)
            arguments = from_json((await bus.request(MASK_PASSWORDS, request)).data)
        return masker.mask_json(mask_secret_keys(arguments) if has_form_values else arguments)

    return ApprovalContent(
        arguments=await mask_arguments(call.arguments),
        target_arguments=await mask_arguments(call.target_arguments) if call.delegates else None,
        variables=select_plain_variables(snapshot, call.variables, tools),
    )


def select_plain_variables(
    snapshot: CatalogSnapshot, variables: Variables, tools: Sequence[Tool]
) -> dict[str, Any]:
    """Return the plain `variables` that `tools` declare or a policy reads, with their defaults.

    Any other variable could be a secret, so it is not shown.
    """
    declarations = {
        requirement.name: requirement.declaration
        for tool in reversed(tools)
        for requirement in tool.variable_requirements
    }
    defaults = {
        name: declaration.default
        for name, declaration in declarations.items()
        if declaration.default is not None and name not in variables.names
    }
    names = declarations.keys() | snapshot.policy_set.variable_names
    values = variables.select_names(names - list_secret_names(snapshot, variables)).reveal()
    masker = _build_secret_masker(snapshot, variables)
    return {name: masker.mask_json(value) for name, value in {**defaults, **values}.items()}


def _build_secret_masker(snapshot: CatalogSnapshot, variables: Variables) -> Masker:
    values = variables.reveal()
    return Masker([str(values[name]) for name in list_secret_names(snapshot, variables)])
