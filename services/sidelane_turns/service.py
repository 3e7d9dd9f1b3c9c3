"""The turns service on the bus."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial

from pydantic_core import to_json

from sidelane_contracts.base import Empty, RawJson
from sidelane_contracts.turns import (
    CALL_AGENT,
    CHECK_TURN,
    COMPACT_RESPONSE,
    COUNT_TOKENS,
    RUN_TURN,
    STREAM_RESPONSE,
    STREAM_TURN,
    TURN,
    ResponseStreamQuery,
    TurnCall,
)
from sidelane_core.errors import ServiceError
from sidelane_egress import EgressClient, EgressSettings
from sidelane_runs import RunClient, start_worker
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.settings import load_settings
from sidelane_tools.pipeline import ToolPipeline
from sidelane_tools.policies.untrusted_marks import UntrustedMarks
from sidelane_turns.agents import call_agent, create_subagent_tool
from sidelane_turns.background import BackgroundTurns
from sidelane_turns.background_stream import BackgroundStreams
from sidelane_turns.builtin_tools.tasks import create_task_tools
from sidelane_turns.builtin_tools.tool_search import ROUTER_TOOLS
from sidelane_turns.compaction import Compactor
from sidelane_turns.event_log import EventLog
from sidelane_turns.idempotency import RetryGuard
from sidelane_turns.input_resolution import InputResolver
from sidelane_turns.request_handler import TurnRequestHandler
from sidelane_turns.response_handlers import ResponseHandlers
from sidelane_turns.settings import TurnSettings
from sidelane_turns.storage import ResponseRepository
from sidelane_turns.turn import TurnFactory
from sidelane_turns.write_coalescing import WriteCoalescer
from sidelane_validation.agent import SUBAGENT
from sidelane_validation.model import Model
from sidelane_validation.toolset import Toolset

# A stream uses about 300 bytes per token, so the tool result limit would truncate long output.
_MAX_RESPONSE_BYTES = 256 * 1024 * 1024


@asynccontextmanager
async def serve(runtime: Runtime) -> AsyncIterator[None]:
    settings, bus = load_settings(TurnSettings), runtime.bus
    tools = await ToolPipeline.start(runtime)
    runs = await RunClient.start(runtime, tools)
    await runtime.registry.watch_collections(Model, Toolset)
    coalescer = WriteCoalescer()
    responses = ResponseRepository(runtime, coalescer)
    retry_guard = RetryGuard(runtime.store, runtime.tasks, coalescer)
    await responses.create_indexes(settings.response_retention_days * 86_400)
    await retry_guard.create_indexes()
    responses.start_migrations(runtime)
    egress_settings = load_settings(EgressSettings).model_copy(
        update={"max_result_bytes": _MAX_RESPONSE_BYTES}
    )
    async with EgressClient(egress_settings) as egress:
        turns = TurnFactory(runtime, tools, egress, settings)
        turns.turn_tools |= (
            ROUTER_TOOLS | create_task_tools(runs) | {SUBAGENT: create_subagent_tool(turns)}
        )
        request_handler = TurnRequestHandler(turns, responses, retry_guard)
        event_log, marks = EventLog(responses, bus), UntrustedMarks(runtime.store)
        await event_log.start()
        background = BackgroundTurns(request_handler, runs, retry_guard, event_log)
        response_handlers = ResponseHandlers(responses, runs)
        streams = BackgroundStreams(response_handlers, responses, runs, event_log)
        resolver = InputResolver(responses, marks, request_handler.record_rejection)
        compactor = Compactor(turns, responses, marks)
        await bus.register_handler(
            RUN_TURN, partial(_run_turn, resolver, request_handler, background, coalescer)
        )
        await bus.register_stream_handler(
            STREAM_TURN,
            partial(_stream_turn, resolver, request_handler, background, streams, coalescer),
        )
        await bus.register_stream_handler(STREAM_RESPONSE, streams.stream_response)
        await bus.register_handler(
            COMPACT_RESPONSE, partial(_compact_response, resolver, request_handler, compactor)
        )
        await bus.register_handler(CHECK_TURN, partial(_validate_turn, request_handler))
        await bus.register_handler(COUNT_TOKENS, partial(_count_tokens, request_handler))
        await bus.register_handler(CALL_AGENT, partial(call_agent, turns))
        await response_handlers.register_handlers(bus)
        await start_worker(runs, TURN, background.execute_run)
        yield


async def _run_turn(
    resolver: InputResolver,
    request_handler: TurnRequestHandler,
    background: BackgroundTurns,
    coalescer: WriteCoalescer,
    call: TurnCall,
) -> RawJson:
    call = await resolver.resolve_call(call)
    if _is_background(call):
        return RawJson(data=to_json(await background.submit_turn(call)))
    responder = await request_handler.create_responder(call, stream=False)
    with coalescer.track_active_turn():
        body = await responder.run_to_completion()
    if responder.turn.error:
        raise responder.turn.error
    return RawJson(data=to_json(body))


async def _stream_turn(
    resolver: InputResolver,
    request_handler: TurnRequestHandler,
    background: BackgroundTurns,
    streams: BackgroundStreams,
    coalescer: WriteCoalescer,
    call: TurnCall,
) -> AsyncGenerator[RawJson]:
    call = await resolver.resolve_call(call)
    if _is_background(call):
        response = await background.submit_turn(call)
        query = ResponseStreamQuery(caller=call.caller, id=response["id"])
        async with aclosing(streams.stream_response(query)) as replies:
            async for reply in replies:
                yield reply
        return
    responder = await request_handler.create_responder(call, stream=True)
    with coalescer.track_active_turn():
        async with aclosing(responder.stream_frames()) as frames:
            async for frame in frames:
                yield RawJson(data=frame)


def _is_background(call: TurnCall) -> bool:
    return call.api == "responses" and call.body.get("background") is True


async def _compact_response(
    resolver: InputResolver,
    request_handler: TurnRequestHandler,
    compactor: Compactor,
    call: TurnCall,
) -> RawJson:
    call = await resolver.resolve_call(call)
    try:
        prepared = await compactor.prepare_compaction(call)
    except ServiceError as error:
        request_handler.record_rejection(call, error)
        raise
    return RawJson(data=to_json(await compactor.run_compaction(prepared)))


async def _validate_turn(request_handler: TurnRequestHandler, call: TurnCall) -> Empty:
    await request_handler.validate_request(call)
    return Empty()


async def _count_tokens(request_handler: TurnRequestHandler, call: TurnCall) -> RawJson:
    return RawJson(data=to_json({"input_tokens": await request_handler.count_tokens(call)}))
