"""The registry of form tools: their availability to each caller, and call dispatch."""

import logging
from collections.abc import Iterable
from functools import partial
from typing import Any

from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_contracts.forms import FormToolCall
from sidelane_core.errors import ServiceError
from sidelane_core.parsing import parse_model
from sidelane_core.sensitive_values import Variables
from sidelane_forms.context import FormsService
from sidelane_forms.definitions.roles import User
from sidelane_forms.errors import FormError, serialize_error
from sidelane_forms.held_launches import verify_revision
from sidelane_forms.jobs.idempotency import run_once
from sidelane_forms.tools.base import FormTool
from sidelane_runtime.errors import to_service_error

log = logging.getLogger(__name__)


class FormToolRegistry[T: FormTool[Any]]:
    def __init__(self, forms: FormsService, tools: Iterable[T], *, over_rest: bool = False) -> None:
        self._forms = forms
        self._over_rest = over_rest
        self.tools = {tool.name: tool for tool in tools}

    async def list_available_tools(self, caller: Caller, *, as_agent: bool) -> list[T]:
        user = (await self._forms.create_request_context(caller, Variables())).user
        return [
            tool
            for tool in self.tools.values()
            if not self._get_denial_reason(tool, user, as_agent)
        ]

    def is_disabled_for_agents(self, tool: FormTool[Any]) -> bool:
        """Return True if read-only mode disables `tool` for agents.

        The mode does not apply to users or to the AnsibleForms-compatible REST routes.
        """
        return self._forms.settings.mcp_read_only and tool.is_mutating

    async def call_tool(
        self,
        tool: FormTool[Any],
        call: FormToolCall | ToolCall,
        *,
        as_agent: bool = True,
        approved_revision: str | None = None,
    ) -> ToolResult:
        try:
            context = await self._forms.create_request_context(
                call.caller, call.variables, over_rest=self._over_rest
            )
            if reason := self._get_denial_reason(tool, context.user, as_agent):
                raise FormError("access_denied", reason)
            arguments = parse_model(tool.arguments, call.arguments)
            if approved_revision is not None:
                await verify_revision(context, tool, call.arguments, approved_revision)
            handle = partial(tool.handler, context, arguments)
            key = call.idempotency_key if isinstance(call, FormToolCall) else None
            if key is not None and tool.starts_job(arguments):
                return ToolResult.from_value(
                    await run_once(context, key, tool.name, call.arguments, handle)
                )
            return ToolResult.from_value(await handle())
        except FormError as error:
            return build_error_result(error)
        except ServiceError as error:
            if error.code == "outcome_unknown":
                raise
            if error.is_retryable and error.code != "no_encryption_key":
                raise
            return build_error_result(error)
        except Exception as error:
            log.exception("%s failed", tool.name)
            if (
                service_error := to_service_error(error, may_have_run=tool.is_mutating)
            ).code != "internal":
                raise service_error from None
            return build_error_result(
                FormError("internal_error", f"{tool.name} failed; see the server's log.")
            )

    def _get_denial_reason(self, tool: FormTool[Any], user: User, as_agent: bool) -> str | None:
        if as_agent and self.is_disabled_for_agents(tool):
            return f"This server is read-only, so {tool.name} is not offered."
        if tool.role_options and not any(map(user.is_allowed, tool.role_options)):
            return f"{tool.name} needs the role option {' or '.join(tool.role_options)}."
        return None


def build_error_result(error: ServiceError) -> ToolResult:
    content = serialize_error(error)
    structured = ToolResult.from_value(content).structured
    return ToolResult.from_text(content["message"], content["code"], structured)
