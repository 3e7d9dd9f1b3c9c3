"""The path of every tool call: `prepare_call`, the interceptors, `execute_call`."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import Any, Self

from sidelane_contracts.base import Subject, create_model
from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import CALL_CONNECTOR, ToolCall, ToolResult
from sidelane_contracts.events import ToolRefused
from sidelane_contracts.mcp import CALL_MCP_TOOL
from sidelane_core.errors import ServiceError
from sidelane_core.limits import Limits
from sidelane_core.masking import Masker
from sidelane_core.sensitive_values import Variables
from sidelane_runtime.argument_validation import validate_arguments
from sidelane_runtime.bus import Bus
from sidelane_runtime.events import EventPublisher
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.telemetry.tracing import Span
from sidelane_runtime.vault_client import VaultClient
from sidelane_tools.approvals.client import ApprovalClient
from sidelane_tools.approvals.continuations import ContinuationStore
from sidelane_tools.budgets import BudgetEnforcer
from sidelane_tools.call_events import describe_call, list_delegate_names
from sidelane_tools.call_relay import MCP_CALL_RELAY
from sidelane_tools.catalog import Catalog
from sidelane_tools.cursors import decrypt_cursors, encrypt_cursors, has_cursor_token
from sidelane_tools.interceptors import INTERCEPTOR_FACTORIES, Interceptor
from sidelane_tools.kinds import TOOL_KINDS
from sidelane_tools.prepared_call import AfterCallHook, PreparedCall
from sidelane_tools.result_processing import process_result
from sidelane_tools.rollback import roll_back_call, roll_back_if_not_run
from sidelane_tools.tool import Tool
from sidelane_validation.call_variables import check_variables
from sidelane_validation.parameters import check_argument_locations

log = logging.getLogger(__name__)

# The tool's service enforces the timeout, and needs this much longer to report it.
_GRACE_SECONDS = 5
_MAX_STALE_RETRIES = 2
_EMPTY_MASKER = Masker(())


class ToolPipeline:
    def __init__(
        self,
        catalog: Catalog,
        bus: Bus,
        events: EventPublisher,
        limits: Limits,
        budgets: BudgetEnforcer,
        interceptors: Sequence[Interceptor],
        approvals: ApprovalClient,
        continuations: ContinuationStore,
    ) -> None:
        self.catalog = catalog
        self.budgets = budgets
        self.approvals = approvals
        self.continuations = continuations
        self._bus = bus
        self._vault = VaultClient(bus)
        self._events = events
        self._limits = limits
        self._interceptors = tuple(interceptors)

    @classmethod
    async def start(cls, runtime: Runtime) -> Self:
        catalog = Catalog(runtime.registry, TOOL_KINDS)
        await catalog.start()
        budgets = await BudgetEnforcer.start(runtime)
        approvals = ApprovalClient(runtime)
        continuations = ContinuationStore(runtime, catalog, approvals)
        await asyncio.gather(approvals.repository.create_indexes(), continuations.create_indexes())
        interceptors = [create(runtime, catalog) for create in INTERCEPTOR_FACTORIES]
        return cls(
            catalog,
            runtime.bus,
            runtime.events,
            runtime.settings,
            budgets,
            interceptors,
            approvals,
            continuations,
        )

    async def invoke_tool(
        self,
        caller: Caller,
        tool: Tool | str,
        arguments: dict[str, Any],
        variables: Variables,
        *,
        declared: bool = False,
        direct: bool = False,
    ) -> ToolResult:
        """Run `prepare_call`, then `execute_call`, and emit one event for any outcome."""
        try:
            call = await self.prepare_call(caller, tool, arguments, variables, declared=declared)
        except ServiceError as error:
            with Span("execute_tool", "client"):
                self.record_rejection(caller, tool, error)
                raise
        return await self.execute_call(call, direct=direct)

    async def prepare_call(
        self,
        caller: Caller,
        tool: Tool | str,
        arguments: dict[str, Any],
        variables: Variables,
        *,
        declared: bool = False,
        arguments_field: str = "arguments",
        variables_field: str = "tool_variables",
        arguments_first: bool = False,
    ) -> PreparedCall:
        """Authorize and validate a call, expand aliases and narrow `variables`. No side effects.

        `tool` is a name in the catalog, or a `Tool` that is already resolved or local.
        `declared` skips the key's tool policy, for a tool that a declaration names.
        `arguments_field` and `variables_field` are the request fields that errors refer to.
        `arguments_first` validates `arguments` before `variables`, for a caller that may tolerate
        `variable_missing`.
        """
        if isinstance(tool, str):
            tool = await self.resolve_tool(caller, tool, declared=declared)
        elif not declared:
            _authorize_call(caller, tool.policy_name or tool.name)
        requirements = tool.variable_requirements
        if not arguments_first:
            check_variables(tool.name, requirements, variables, self._limits, variables_field)
        if not tool.validates_own_arguments:
            await validate_arguments(
                caller.org, tool.parameters, tool.name, arguments, arguments_field
            )
        if arguments_first:
            check_variables(tool.name, requirements, variables, self._limits, variables_field)
        check_argument_locations(
            tool.name, tool.argument_locations, tool.parameters.required, arguments
        )
        target, target_arguments, target_variables = (
            tool,
            arguments,
            tool.narrow_variables(variables),
        )
        delegates: tuple[tuple[Tool, dict[str, Any]], ...] = ()
        while target.forward:
            target, target_arguments = await target.forward(target_arguments, target_variables)
            target_variables = target.narrow_variables(target_variables)
            delegates += ((target, target_arguments),)
        if caller.in_model_code and target.kind in ("script", "workflow"):
            # Its nested calls mask them all, before it can transform one that an upstream returns.
            target_variables = variables
        return PreparedCall(
            caller,
            tool,
            arguments,
            variables,
            target,
            target_arguments,
            target_variables,
            declared,
            delegates,
        )

    async def run_interceptors(self, call: PreparedCall) -> None:
        """Intercept `call`. `execute_call` does so; call this only if it executes as a run.

        A run outlives this process, so the hooks run now rather than after its result.
        """
        await _run_hooks(await self._intercept_call(call))

    async def execute_call(self, call: PreparedCall, *, direct: bool = False) -> ToolResult:
        """Run the interceptors and the executor, mask the result and emit one event.

        A failing tool returns a result with `error`; a rejected call raises `ServiceError`.
        `direct` marks a call that is the whole request: its event lists the unused variables.
        """
        if not call.tool.is_audited:
            return await self._run_executor(call, await self._admit_call(call))
        with Span("execute_tool", "internal" if call.tool.is_local else "client") as span:
            started_at, retry_count = perf_counter(), 0
            hooks = await self._admit_call(call, is_counted=call.caller.daily_limits is not None)
            while True:
                try:
                    result = await self._run_executor(call, hooks)
                except asyncio.CancelledError:
                    event = describe_call(call, span, started_at, "cancelled", direct)
                    self._events.emit_event(call.caller.org, event)
                    raise
                except Exception as error:
                    code = error.code if isinstance(error, ServiceError) else "internal"
                    is_retryable = code == "stale" and not call.tool.is_local
                    if is_retryable and retry_count < _MAX_STALE_RETRIES:
                        retry_count += 1
                        call = await self._refresh_call(call)
                        hooks = await self._admit_call(call)
                        continue
                    await self._emit_event(call, span, started_at, code, direct)
                    raise
                await self._emit_event(call, span, started_at, result.error, direct)
                return result

    async def resolve_tool(self, caller: Caller, name: str, *, declared: bool = False) -> Tool:
        """Authorize `name` and find it in the catalog. `declared` is as for `prepare_call`."""
        self.catalog.registry.require_fresh()
        if not declared:
            _authorize_call(caller, name)
        tool = await self.catalog.find_tool(caller.org, name)
        if tool is None:
            raise ServiceError("not_found", "There is no such tool.")
        return tool

    def check_variables(self, tools: Iterable[Tool], variables: Variables) -> None:
        """Validate `variables` for `tools` whose arguments are not known yet, as in a turn."""
        for tool in tools:
            check_variables(tool.name, tool.variable_requirements, variables, self._limits)

    def build_masker(self, org: str, variables: Variables, excluded: Iterable[str] = ()) -> Masker:
        """Build a masker for the `variables` that are flagged secret, or are secret in `org`."""
        declared = self.catalog.get_snapshot(org).secret_names.intersection(variables.names)
        names = (variables.secret_names | declared).difference(excluded)
        return Masker([str(variables.reveal()[name]) for name in names]) if names else _EMPTY_MASKER

    def record_rejection(self, caller: Caller, tool: Tool | str, error: ServiceError) -> None:
        """Emit `tool.refused`. Unknown tool names and argument names are input, and are omitted."""
        snapshot = self.catalog.get_snapshot(caller.org)
        resolved_tool = snapshot.get_tool(tool) if isinstance(tool, str) else tool
        name = resolved_tool.name if resolved_tool else None
        field = "arguments" if error.code == "invalid_arguments" else error.field
        log.debug("rejected a call of %s: %s", name, error.code)
        if self._events.has_backlog_capacity:
            event = ToolRefused(
                key=caller.key,
                end_user=caller.end_user,
                tool=name,
                delegates=list_delegate_names(snapshot, resolved_tool),
                step=caller.step,
                entrance=caller.entrance,
                error=error.code,
                field=field,
            )
            self._events.emit_event(caller.org, event)

    async def _admit_call(
        self, call: PreparedCall, *, is_counted: bool = False
    ) -> list[AfterCallHook]:
        """Apply the checks that `call` must pass at execution time rather than in advance.

        `is_counted` charges the caller's budgets first, so that no approval is consumed in vain.
        """
        tool, max_depth, reservation = call.tool, self._limits.max_call_depth, None
        try:
            self._events.check_backlog_capacity()
            if tool.is_audited and not tool.idempotent:
                await self._events.wait_until_writable()
            if call.caller.depth > max_depth and not tool.is_local:
                message = f"Tool calls may be nested at most {max_depth} levels deep."
                raise ServiceError("invalid_request", message)
            if is_counted:
                reservation = await self.budgets.reserve_call(call.caller)
            return await self._intercept_call(call)
        except ServiceError as error:
            if reservation:
                self.budgets.release_call(reservation)
            await roll_back_call(call)
            self.record_rejection(call.caller, tool, error)
            raise

    async def _intercept_call(self, call: PreparedCall) -> list[AfterCallHook]:
        hooks = []
        for interceptor in self._interceptors:
            if hook := await interceptor.check_call(call):
                hooks.append(hook)
        return hooks

    async def _refresh_call(self, call: PreparedCall) -> PreparedCall:
        """Prepare `call` against an edited declaration. Interceptors must see its new target."""
        await self.catalog.registry.sync()
        caller, name = call.caller, call.tool.name
        try:
            return await self.prepare_call(
                caller, name, call.arguments, call.variables, declared=call.is_declared
            )
        except ServiceError as error:
            self.record_rejection(caller, name, error)
            raise

    async def _run_executor(self, call: PreparedCall, hooks: Sequence[AfterCallHook]) -> ToolResult:
        caller, target = call.caller, call.target
        if target.is_composite or target.is_stateful:
            partition = caller.partition or call.variables.compute_fingerprint(caller.principal)
            caller = caller.model_copy(
                update={"depth": caller.depth + 1, "partition": partition, "step": None}
            )
        if caller.subject_token and not target.needs_subject_token:
            caller = caller.model_copy(update={"subject_token": None})
        request = create_model(
            ToolCall,
            {
                "caller": caller,
                "tool": target.name,
                "ref": target.ref,
                "arguments": call.target_arguments,
                "variables": call.target_variables,
                "is_approved": call.is_approved,
                "must_resume": call.must_resume,
            },
        )
        # Built first: the tool that declares a name secret may be deleted during the call.
        masker = self.build_masker(caller.org, call.variables, target.self_masked_variables)
        executor = target.executor
        try:
            if executor is CALL_CONNECTOR and has_cursor_token(call):
                arguments = await decrypt_cursors(self._vault, call)
                request = request.model_copy(update={"arguments": arguments})
            if executor is CALL_MCP_TOOL and (relay := MCP_CALL_RELAY.get()):
                result = await relay(request, target.timeout + _GRACE_SECONDS, masker)
            elif isinstance(executor, Subject):
                result = await self._bus.request(executor, request, target.timeout + _GRACE_SECONDS)
            else:
                result = await executor(request)
            if call.rollbacks:
                await roll_back_if_not_run(call, result)
        except ServiceError as error:
            await roll_back_if_not_run(call, error)
            raise
        finally:
            if hooks:
                await _run_hooks(hooks)
        if target.masks_own_result:
            return result
        if result.headers:
            result = await encrypt_cursors(self._vault, call, result, masker)
        return await process_result(call, result, masker)

    async def _emit_event(
        self, call: PreparedCall, span: Span, started_at: float, error: str | None, direct: bool
    ) -> None:
        event = describe_call(call, span, started_at, error, direct)
        if call.tool.idempotent:
            self._events.emit_event(call.caller.org, event)
        else:
            await self._events.emit_durably(call.caller.org, event)


async def _run_hooks(hooks: Sequence[AfterCallHook]) -> None:
    for hook in hooks:
        await hook()


def _authorize_call(caller: Caller, tool_name: str) -> None:
    if not caller.can_call_tool(tool_name):
        caller.require_scope("call")
        raise ServiceError("forbidden", "This key's policy does not allow that tool.")
