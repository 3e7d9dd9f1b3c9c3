"""The handler of scripts and of a model's code. Output and exceptions appear only in a result."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from pydantic_core import from_json
from pydantic_monty import MontyError

from sidelane_contracts.base import Empty
from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_contracts.code_mode import CALL_CODE
from sidelane_contracts.composite_tools import CALL_SCRIPT, CHECK_SCRIPT, ScriptSource
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.sensitive_values import Variables
from sidelane_dispatch.context import DispatchContext
from sidelane_dispatch.scripts.errors import (
    MAX_MESSAGE_CHARS,
    SCRIPT_ERROR,
    TIMEOUT_FAILURE,
    describe_failure,
    get_last_frame,
)
from sidelane_dispatch.scripts.journal import DIVERGENCE_MESSAGE, CallJournal
from sidelane_dispatch.scripts.pool import SandboxPool
from sidelane_dispatch.scripts.program import Program, build_code_program, build_script_program
from sidelane_dispatch.scripts.serialization import serialize_value
from sidelane_dispatch.scripts.settings import ScriptSettings
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.settings import load_settings
from sidelane_tools.approvals.continuations import Continuation
from sidelane_tools.pipeline import ToolPipeline
from sidelane_tools.results import build_failure_result
from sidelane_validation.composite.script import Script
from sidelane_validation.toolset import Toolset


@asynccontextmanager
async def serve(context: DispatchContext) -> AsyncIterator[None]:
    runtime, settings = context.runtime, load_settings(ScriptSettings)
    await runtime.registry.watch_collections(Toolset)
    async with SandboxPool.create_pool(settings, runtime.settings.max_call_depth) as pool:
        scripts = ScriptHandler(
            runtime, await ToolPipeline.start(runtime), pool, settings.script_result_bytes
        )
        await runtime.bus.register_handler(CALL_SCRIPT, scripts.call_script)
        await runtime.bus.register_handler(CALL_CODE, scripts.call_code)
        await runtime.bus.register_handler(CHECK_SCRIPT, scripts.check_syntax)
        yield


class ScriptHandler:
    def __init__(
        self, runtime: Runtime, tools: ToolPipeline, pool: SandboxPool, max_bytes: int
    ) -> None:
        self._registry = runtime.registry
        self._tools = tools
        self._pool = pool
        self._max_bytes = max_bytes

    async def check_syntax(self, request: ScriptSource) -> Empty:
        """Parse `request.source` without running it: a prepended `raise` stops execution."""
        source = "raise LookupError\n" + request.source.removeprefix("\ufeff")
        try:
            await self._pool.run_script(request.org, 0, source)
        except MontyError as error:
            if not isinstance(cause := error.exception(), LookupError):
                line = max(frame.line - 1, 1) if (frame := get_last_frame(error)) else 1
                raise make_validation_error(
                    "source", f"Syntax error on line {line}: {cause}."
                ) from None
        return Empty()

    async def call_script(self, call: ToolCall) -> ToolResult:
        ref = call.ref
        await self._registry.sync_if_behind()
        script = (await self._registry.get_at_version(Script, ref.org, ref.id, ref.version)).spec
        return await self._start_or_resume(build_script_program(script, call), call)

    async def call_code(self, call: ToolCall) -> ToolResult:
        await self._registry.sync_if_behind()
        caller = call.caller.model_copy(update={"in_model_code": True})
        call = call.model_copy(update={"caller": caller})
        return await self._start_or_resume(await build_code_program(self._tools, call), call)

    async def _start_or_resume(self, program: Program, call: ToolCall) -> ToolResult:
        async with self._tools.continuations.open_call(
            call, program.timeout_seconds
        ) as continuation:
            return await self._run_program(program, continuation)

    async def _run_program(self, program: Program, continuation: Continuation) -> ToolResult:
        call, stop_scope = continuation.call, asyncio.timeout(None)
        journal = CallJournal(
            continuation, self._tools.approvals, lambda: _expire_scope(stop_scope)
        )
        source, output = program.source, program.output
        bridge = _ToolBridge(self._tools, program, call, journal, self._max_bytes)
        try:
            async with asyncio.timeout(program.timeout_seconds), stop_scope:
                value = await self._pool.run_script(
                    call.ref.org,
                    call.caller.depth,
                    source,
                    output.append_text if output else None,
                    call_tool=bridge.call_tool,
                    **program.global_values,
                )
        except TimeoutError:
            if journal.has_diverged:
                return build_failure_result(call.tool, SCRIPT_ERROR, DIVERGENCE_MESSAGE)
            if journal.approval_id and stop_scope.expired():
                return await continuation.pause_call(journal.get_state(), journal.approval_id)
            return build_failure_result(call.tool, *TIMEOUT_FAILURE)
        except MontyError as error:
            bridge.raise_connection_error(str(error.exception()))
            # A model's code has received no variable, so its messages cannot contain one.
            is_redacted = program.is_declared and _has_variables(call)
            safe_messages = bridge.safe_messages if is_redacted else None
            return build_failure_result(call.tool, *describe_failure(error, source, safe_messages))
        finally:
            bridge.close()
        if bridge.has_unawaited_call:
            message = "It ended without awaiting a call_tool, which may or may not have run."
            return build_failure_result(call.tool, SCRIPT_ERROR, message)
        if value is None and output and (printed_text := output.get_text()):
            return ToolResult.from_text(printed_text)
        try:
            data = serialize_value(value, self._max_bytes)
        except ValueError as error:
            return build_failure_result(call.tool, SCRIPT_ERROR, f"Its result {error}.")
        if isinstance(value, str):
            return ToolResult.from_text(value)
        return ToolResult.from_text(data.decode(), structured=data)


def _expire_scope(scope: asyncio.Timeout) -> None:
    # A cancelled call may end after the script has left `scope`.
    with suppress(RuntimeError):
        scope.reschedule(0)


def _has_variables(call: ToolCall) -> bool:
    """Check the entire request of `call`: an alias or workflow can pass variables as arguments."""
    return call.caller.partition != Variables().compute_fingerprint(call.caller.principal)


class _ToolBridge:
    """A script's only external interface. The request's variables stay outside the sandbox."""

    def __init__(
        self,
        tools: ToolPipeline,
        program: Program,
        call: ToolCall,
        journal: CallJournal,
        max_bytes: int,
    ) -> None:
        self._journal = journal
        self._tools = tools
        self._program = program
        self._is_closed = False
        self._call = call
        self._max_bytes = max_bytes
        self._running_tasks: set[asyncio.Task[ToolResult]] = set()
        self._started_count = self._returned_count = 0
        self._has_failed_call = False
        self._connection_error: ServiceError | None = None
        # The messages that its calls raised, each mapped to the text that a model may read.
        self.safe_messages: dict[str, str] = {}

    @property
    def has_unawaited_call(self) -> bool:
        """False after a failure, because `gather` then abandons its other calls."""
        return self._returned_count < self._started_count and not self._has_failed_call

    def raise_connection_error(self, message: str) -> None:
        """Raise `connection_required` if the script's only call raised it, and ended the script.

        Nothing has run then, so the caller can safely repeat the script.
        """
        error = self._connection_error
        if error and self._started_count == 1 and message == error.summary:
            raise error from None

    def call_tool(
        self, name: object, arguments: object = None, *, with_headers: object = False
    ) -> Awaitable[Any]:
        self._started_count += 1
        return self._invoke_and_count(name, arguments, bool(with_headers))

    async def _invoke_and_count(self, name: object, arguments: object, with_headers: bool) -> Any:
        try:
            result = await self._invoke_tool(name, arguments)
        except Exception as error:
            self._has_failed_call = True
            if len(message := str(error)) <= MAX_MESSAGE_CHARS:
                self.safe_messages.setdefault(message, message)
            raise
        self._returned_count += 1
        value = result.get_value()
        return {"result": value, "headers": result.headers or {}} if with_headers else value

    async def _invoke_tool(self, name: object, arguments: object) -> ToolResult:
        if self._is_closed:
            raise PermissionError("call_tool cannot start a call after the script has ended")
        name = self._program.resolve_tool_name(name)
        if not isinstance(arguments, dict | None):
            raise TypeError("the arguments of call_tool must be a dict")
        try:
            json_arguments = from_json(serialize_value(arguments or {}, self._max_bytes))
        except ValueError as error:
            raise ValueError(f"the dict of arguments {error}") from None
        invoke = partial(
            self._tools.invoke_tool,
            tool=name,
            arguments=json_arguments,
            variables=self._call.variables,
            declared=self._program.is_declared,
        )
        task = asyncio.create_task(self._journal.run_call(name, json_arguments, invoke))
        self._running_tasks.add(task)
        task.add_done_callback(self._running_tasks.discard)
        try:
            result = await task
        except ServiceError as service_error:
            if service_error.code == "invalid_arguments":
                # Its messages name the keys of the arguments, and a key may be a variable's value.
                self.safe_messages[service_error.summary] = f"The arguments are invalid for {name}."
            if service_error.code == "connection_required":
                self._connection_error = service_error
            raise RuntimeError(service_error.summary) from None
        if result.is_error:
            raise RuntimeError(result.get_text())
        return result

    def close(self) -> None:
        """Cancel running calls and reject new ones, so that no call outlives the script."""
        self._is_closed = True
        for task in self._running_tasks:
            task.cancel()
