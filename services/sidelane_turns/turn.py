"""Validates and executes a turn, for every entry point."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace
from time import perf_counter

from sidelane_contracts.caller import Caller
from sidelane_contracts.events import get_outcome
from sidelane_contracts.turns import TurnEnded
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.sensitive_values import Variables
from sidelane_egress import EgressClient
from sidelane_runtime.errors import to_service_error
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.model_lookup import find_allowed_model, get_model, list_allowed_fallbacks
from sidelane_runtime.records import Record
from sidelane_runtime.telemetry.tracing import Span
from sidelane_tools.pipeline import ToolPipeline
from sidelane_tools.tool import list_ignored_variables
from sidelane_tools.tool_selection import (
    ToolSelection,
    list_transitive_tools,
    select_and_validate_tools,
    select_tools,
)
from sidelane_tools.visibility import build_visibility_filter
from sidelane_turns.approvals.required_confirmations import list_confirmed_tools
from sidelane_turns.conversation import ChatMessage, Prompt, Text, TurnEvent
from sidelane_turns.loop import ModelCallable, TurnLimits, TurnLoop
from sidelane_turns.providers.client import ModelClient
from sidelane_turns.providers.fallbacks import FallbackChain
from sidelane_turns.request import AgentChoice, TurnRequest
from sidelane_turns.settings import TurnSettings
from sidelane_turns.tool_executor import ToolExecutor, TurnTool
from sidelane_turns.tool_normalization import normalize_name
from sidelane_turns.untrusted_history import HistoryMarker
from sidelane_validation.agent import Agent
from sidelane_validation.model import Model

log = logging.getLogger(__name__)


@dataclass
class Turn:
    """A validated turn. No model has been called yet."""

    loop: TurnLoop
    executor: ToolExecutor
    agent: str | None
    ignored_variables: list[str]
    error: ServiceError | None = None
    history_marker: HistoryMarker | None = None

    async def stream_events(self, turn_id: str) -> AsyncGenerator[TurnEvent]:
        """Yield the turn's events. A failure ends the iteration, and is stored in `error`."""
        self.executor.set_parent(turn_id)
        # A resumed turn's earlier tokens were recorded when it was paused.
        recorded_count = self.loop.usage.input + self.loop.usage.output
        with Span(f"invoke_agent {self.agent}" if self.agent else "invoke_agent") as span:
            started_at, span.error = perf_counter(), "cancelled"
            try:
                async with aclosing(self.loop.stream_events()) as events:
                    async for event in events:
                        if self.history_marker:
                            await self.history_marker.record_event(event)
                        yield event
                span.error = None
            except Exception as error:
                self.error = self._to_turn_error(error)
                span.error = self.error.code
            finally:
                self._record_turn(turn_id, span, perf_counter() - started_at)
                token_count = self.loop.usage.input + self.loop.usage.output - recorded_count
                await self.executor.tools.budgets.record_tokens(self.executor.caller, token_count)

    def _to_turn_error(self, error: Exception) -> ServiceError:
        if not isinstance(error, ServiceError):
            log.error("a turn failed", exc_info=error)
            error = to_service_error(error)
        if not self.loop.call_count:
            return error
        # A retryable status would make the client repeat those calls.
        detail = f"Tool calls that had already run: {self.loop.call_count}."
        return ServiceError("upstream_failed", f"{error.summary} {detail}")

    def _record_turn(self, turn_id: str, span: Span, seconds: float) -> None:
        caller, model = self.executor.caller, self.executor.model
        span.attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.request.model": model,
            "gen_ai.response.id": turn_id,
            **caller.get_span_attributes(),
        }
        if self.agent:
            span.attributes["gen_ai.agent.name"] = self.agent
        event = TurnEnded(
            key=caller.key,
            end_user=caller.end_user,
            id=turn_id,
            model=model,
            agent=self.agent,
            entrance=caller.entrance,
            outcome=get_outcome(span.error),
            error=span.error,
            duration_ms=round(seconds * 1000, 3),
            tool_variables_ignored=self.ignored_variables,
        )
        self.executor.events.emit_event(caller.org, event)


class TurnFactory:
    def __init__(
        self, runtime: Runtime, tools: ToolPipeline, egress: EgressClient, settings: TurnSettings
    ) -> None:
        self.runtime = runtime
        self.continuations = tools.continuations
        self.turn_tools: dict[str, TurnTool] = {}
        self._tools, self._egress, self._settings = tools, egress, settings

    async def create_turn(
        self, caller: Caller, request: TurnRequest, variables: Variables, stream: bool = False
    ) -> Turn:
        """Validate `request` and `variables` and build the turn. All rejections happen here."""
        request, model, selection = await self.resolve_request(caller, request)
        self._tools.check_variables(selection.tools.values(), variables)
        units = ("tokens", "calls") if selection.tools else ("tokens",)
        await self._tools.budgets.check_remaining(caller, units)
        settings = self._settings
        executor = self._create_executor(caller, variables, selection, model)
        executor.held_calls.confirmed_tools = await list_confirmed_tools(
            self._tools.catalog, caller.org, request.references
        )
        client = ModelClient(self.runtime, self._egress, model, caller, stream)
        limits = TurnLimits(
            settings.max_turn_rounds,
            settings.max_calls_per_round,
            request.max_tool_calls,
            client.adapter.min_output_tokens,
        )
        call_model = self._add_fallbacks(client, caller, model, stream)
        loop = TurnLoop(call_model, executor, _build_prompt(request, executor), limits)
        agent = request.agent.name if request.agent else None
        return Turn(
            loop, executor, agent, self._find_ignored_variables(caller, selection, variables)
        )

    async def create_chained_turn(
        self,
        caller: Caller,
        request: TurnRequest,
        variables: Variables,
        stream: bool,
        chain_id: str,
    ) -> Turn:
        """Create a top-level turn of the conversation `chain_id`. Nested turns inherit that."""
        caller = caller.model_copy(update={"conversations": (*caller.conversations, chain_id)})
        turn = await self.create_turn(caller, request, variables, stream)
        if self._tools.catalog.get_snapshot(caller.org).policy_set.can_mark:
            retention_days = self._settings.response_retention_days
            turn.history_marker = HistoryMarker(self.runtime.store, caller, retention_days)
            await turn.history_marker.inherit_mark(request.prompt.items)
        return turn

    async def count_tokens(self, caller: Caller, request: TurnRequest) -> int:
        """Count the input tokens of the turn's first model request. No tool is called."""
        request, model, selection = await self.resolve_request(caller, request)
        executor = self._create_executor(caller, Variables(), selection, model)
        prompt = _build_prompt(request, executor)
        client = ModelClient(self.runtime, self._egress, model, caller, stream=False)
        return await client.count_tokens(
            replace(prompt, functions=[*executor.functions, *prompt.functions])
        )

    def _create_executor(
        self, caller: Caller, variables: Variables, selection: ToolSelection, model: Record[Model]
    ) -> ToolExecutor:
        builtin_tools = {
            name: tool for name, tool in self.turn_tools.items() if name in selection.turn_tools
        }
        settings, events = self._settings, self.runtime.events
        return ToolExecutor(
            self._tools, events, settings, caller, variables, selection, builtin_tools, model.name
        )

    def _add_fallbacks(
        self, client: ModelClient, caller: Caller, model: Record[Model], stream: bool
    ) -> ModelCallable:
        fallback_clients = [
            ModelClient(self.runtime, self._egress, fallback, caller, stream)
            for fallback in list_allowed_fallbacks(self.runtime.registry, caller, model)
        ]
        return FallbackChain([client, *fallback_clients]) if fallback_clients else client

    async def resolve_request(
        self, caller: Caller, request: TurnRequest
    ) -> tuple[TurnRequest, Record[Model], ToolSelection]:
        """Look up the agent, model and tools that `request` names."""
        caller.require_scope("call")
        self.runtime.registry.require_fresh()
        self.runtime.events.check_backlog_capacity()
        await self.runtime.registry.sync_if_behind()
        request = await self._apply_agent(caller, await self._resolve_agent_name(caller, request))
        if not request.model:
            raise make_validation_error("model", "A request needs a model or an agent.")
        model = await find_allowed_model(self.runtime.registry, caller, request.model)
        catalog = self._tools.catalog
        selection = await select_and_validate_tools(
            catalog, caller.org, request.references, caller.can_call_tool
        )
        names = [tool.name for tool in selection.tools.values()]
        is_visible = await build_visibility_filter(self.runtime.bus, caller, names)
        if not all(map(is_visible, names)):
            selection = select_tools(catalog, caller.org, request.references, is_visible)
        return request, model, selection

    async def _resolve_agent_name(self, caller: Caller, request: TurnRequest) -> TurnRequest:
        """Treat `request.model` as an agent's name, unless a model has that name."""
        registry, name = self.runtime.registry, request.model
        if request.agent or not name or get_model(registry, caller.org, name):
            return request
        if await registry.find_record(Agent, caller.org, name) is None:
            return request
        return replace(request, model=None, agent=AgentChoice(name=name))

    async def _apply_agent(self, caller: Caller, request: TurnRequest) -> TurnRequest:
        """Merge the agent into `request`: its model overrides, its instructions and tools add."""
        if request.agent is None:
            return request
        record = await self.runtime.registry.find_record(Agent, caller.org, request.agent.name)
        if record is None:
            raise make_validation_error("agent.name", "There is no such agent.")
        agent, secret_names = record.spec, self._tools.catalog.get_snapshot(caller.org).secret_names
        instructions = agent.render_instructions(request.agent.variables, secret_names)
        return replace(
            request,
            agent=request.agent.model_copy(update={"name": agent.name}),
            model=request.model or agent.model,
            references=[*agent.tools, *request.references],
            instructions="\n\n".join(filter(None, (instructions, request.instructions))),
        )

    def _find_ignored_variables(
        self, caller: Caller, selection: ToolSelection, variables: Variables
    ) -> list[str]:
        """List unused `variables`. A nested turn has none, since its parent may use them."""
        if caller.depth or not variables:
            return []
        reachable_tools = list_transitive_tools(
            self._tools.catalog, caller.org, selection, caller.can_call_tool
        )
        return list_ignored_variables(list(reachable_tools), variables)


def _build_prompt(request: TurnRequest, executor: ToolExecutor) -> Prompt:
    prompt = request.prompt
    if not prompt.items and not request.instructions:
        raise make_validation_error("input", "A request needs input.")
    tool_names = [function.name for function in (*executor.functions, *prompt.functions)]
    if len(set(map(normalize_name, tool_names))) < len(tool_names):
        raise make_validation_error("tools", "Two tools have the same name.")
    if prompt.choice.mode == "required" and not tool_names:
        raise make_validation_error(
            "tool_choice", "tool_choice requires a tool, and the turn offers none."
        )
    chosen_names = [prompt.choice.name] if prompt.choice.name else prompt.choice.allowed_names
    if chosen_names and not set(tool_names).issuperset(chosen_names):
        raise make_validation_error(
            "tool_choice", "tool_choice names a tool that the turn does not offer."
        )
    if not request.instructions:
        return prompt
    return replace(
        prompt, items=[ChatMessage("system", [Text(request.instructions)]), *prompt.items]
    )
