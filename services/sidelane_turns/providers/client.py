"""Sends a prompt to a declared model, and records the request's usage."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from time import perf_counter

from pydantic_core import from_json, to_json

from sidelane_contracts.caller import Caller
from sidelane_contracts.events import ModelCalled, Outcome
from sidelane_core.errors import ErrorCode, ServiceError
from sidelane_core.masking import Masker
from sidelane_egress import EgressClient, EgressError, EgressRequest, StreamedResponse
from sidelane_protocols.sse import read_events
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.records import Record
from sidelane_runtime.telemetry.tracing import Span
from sidelane_turns.conversation import (
    BlockEnd,
    Delta,
    Finish,
    Json,
    ModelEvent,
    ModelToolCall,
    Prompt,
    RequestAccepted,
    TokenUsage,
    UsageUpdate,
)
from sidelane_turns.providers.adapter import ProviderAdapter
from sidelane_turns.providers.anthropic import ANTHROPIC
from sidelane_turns.providers.errors import parse_error_response
from sidelane_turns.providers.openai_chat import OPENAI_CHAT
from sidelane_turns.providers.openai_responses import OPENAI_RESPONSES
from sidelane_turns.providers.recovery import Recovery, find_recovery
from sidelane_turns.providers.schema_dialects import ToolTranslator
from sidelane_turns.providers.token_count import estimate_input_tokens
from sidelane_validation.model import Model, Provider

_ADAPTERS: dict[Provider, ProviderAdapter] = {
    "openai-chat": OPENAI_CHAT,
    "openai-responses": OPENAI_RESPONSES,
    "anthropic": ANTHROPIC,
}
_ERROR_CODE_BY_EGRESS_CODE: dict[str, ErrorCode] = {
    "timeout": "timeout",
    "overloaded": "overloaded",
}
# Raised when parsing a response that has an unexpected structure.
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)
_MAX_ERROR_CHARS = 600
_MAX_TOKEN_COUNT = 2**31
# OpenAI's Chat Completions API rejects a request with more tools.
_MAX_PORTABLE_TOOL_COUNT = 128


class ModelUnreachableError(ServiceError):
    """The provider did not receive the request."""


class ModelClient:
    def __init__(
        self,
        runtime: Runtime,
        egress: EgressClient,
        record: Record[Model],
        caller: Caller,
        stream: bool,
    ) -> None:
        self._record = record
        self._runtime, self._egress, self._caller, self._stream = runtime, egress, caller, stream
        self.adapter = _ADAPTERS[record.spec.provider]
        self._translator: ToolTranslator | None = None
        self._recoveries: list[Recovery] = []

    async def __call__(self, prompt: Prompt) -> AsyncGenerator[ModelEvent]:
        translator = self._get_translator(prompt)
        while True:
            provider_prompt, event = self._build_provider_prompt(prompt), None
            try:
                async with aclosing(self._request_model(provider_prompt)) as events:
                    async for event in events:
                        yield (
                            translator.restore_call(event)
                            if isinstance(event, ModelToolCall)
                            else event
                        )
                return
            except ServiceError as error:
                if event is not None or error.code != "invalid_request" or error.field:
                    raise
                if (recovery := find_recovery(provider_prompt, error.message)) is None:
                    raise _add_tool_count_hint(error, prompt) from None
                self._recoveries.append(recovery)

    async def count_tokens(self, prompt: Prompt) -> int:
        """Request the input token count of `prompt`, or estimate it if the provider has none."""
        adapter, prompt = self.adapter, self._build_provider_prompt(prompt)
        if adapter.token_count_path is None:
            return estimate_input_tokens(prompt)
        body = self._build_body(prompt)
        body = {name: body[name] for name in adapter.token_count_fields if name in body}
        async with self._send_request(adapter.token_count_path, body, prompt) as response:
            # Few compatible servers have this endpoint.
            if response.status in (404, 405, 501):
                return estimate_input_tokens(prompt)
            if response.status != 200:
                raise await parse_error_response(response, self._record.name)
            return _check_token_count(from_json(await response.read())["input_tokens"])

    def _get_translator(self, prompt: Prompt) -> ToolTranslator:
        if self._translator is None or self._translator.original_functions is not prompt.functions:
            self._translator = ToolTranslator(prompt, self.adapter.schema_dialect)
        return self._translator

    def _build_provider_prompt(self, prompt: Prompt) -> Prompt:
        for recovery in self._recoveries:
            prompt = replace(prompt, items=recovery(prompt.items))
        return self._get_translator(prompt).convert_prompt(prompt)

    def _build_body(self, prompt: Prompt) -> Json:
        spec = self._record.spec
        body = self.adapter.build_request(prompt, spec.url, self._stream)
        return {"model": spec.model or spec.name, **body}

    async def _request_model(self, prompt: Prompt) -> AsyncGenerator[ModelEvent]:
        body = self._build_body(prompt)
        with Span(f"chat {body['model']}", "client") as span:
            started_at, finish, usage = perf_counter(), None, TokenUsage()
            outcome: Outcome = "error"
            try:
                async with (
                    self._send_request(self.adapter.path, body, prompt) as response,
                    aclosing(self._read_events(response)) as events,
                ):
                    async for event in events:
                        _check_event_types(event)
                        if isinstance(event, UsageUpdate):
                            usage = event.usage
                        elif isinstance(event, Finish):
                            finish, usage = event, event.usage
                            outcome = "error" if event.stop == "failed" else "ok"
                        yield event
            except asyncio.CancelledError, GeneratorExit:
                outcome = "cancelled"
                raise
            finally:
                self._record_request(span, finish, usage, outcome, perf_counter() - started_at)

    @asynccontextmanager
    async def _send_request(
        self, path: str, body: Json, prompt: Prompt
    ) -> AsyncIterator[StreamedResponse]:
        """Yield the response, and convert any error in sending or parsing to a `ServiceError`."""
        spec = self._record.spec
        secret = (await self._runtime.vault.get_record_secrets(self._record)).get("api_key")
        key = secret.reveal() if secret else None
        headers = self.adapter.build_headers(key, spec, prompt) | {
            "content-type": "application/json"
        }
        request = EgressRequest(
            "POST", spec.build_endpoint_url(path), [*headers.items()], to_json(body)
        )
        try:
            async with self._egress.stream_response(
                request, timeout=spec.timeout_seconds
            ) as response:
                yield response
        except ServiceError as error:
            # A provider's error may quote the request, and so the key.
            message = Masker([key] if key else []).mask_text(error.message)[:_MAX_ERROR_CHARS]
            raise ServiceError(error.code, message, retry_after=error.retry_after) from None
        except EgressError as error:
            error_type = ModelUnreachableError if error.code == "unreachable" else ServiceError
            code = _ERROR_CODE_BY_EGRESS_CODE.get(error.code, "upstream_failed")
            raise error_type(code, f"The model {spec.name} failed. {error.message}") from None
        except _PARSE_ERRORS:
            message = f"The response of {spec.name} is not in the {spec.provider} format."
            raise ServiceError("upstream_failed", f"{message} Check its base_url.") from None

    async def _read_events(self, response: StreamedResponse) -> AsyncGenerator[ModelEvent]:
        if response.status != 200:
            raise await parse_error_response(response, self._record.name)
        yield RequestAccepted()
        if response.media_type != "text/event-stream":
            for event in self.adapter.parse_response(from_json(await response.read())):
                yield event
            return
        parse_event = self.adapter.create_stream_parser()
        async for sse_event in read_events(response.chunks()):
            if sse_event.data not in (b"", b"[DONE]") and (data := from_json(sse_event.data)):
                for event in parse_event(data):
                    yield event
        for event in parse_event({}):
            yield event

    def _record_request(
        self, span: Span, finish: Finish | None, usage: TokenUsage, outcome: Outcome, seconds: float
    ) -> None:
        spec = self._record.spec
        span.attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": self.adapter.vendor,
            "gen_ai.request.model": spec.model or spec.name,
            "gen_ai.response.finish_reasons": [finish.stop] if finish else [],
            "gen_ai.usage.input_tokens": usage.input,
            "gen_ai.usage.output_tokens": usage.output,
            **self._caller.get_span_attributes(),
        }
        event = ModelCalled(
            key=self._caller.key,
            end_user=self._caller.end_user,
            model=spec.name,
            outcome=outcome,
            input_tokens=usage.input,
            output_tokens=usage.output,
            duration_ms=round(seconds * 1000, 3),
            parent_span_id=span.parent_id,
        )
        self._runtime.events.emit_event(self._caller.org, event)


def _check_event_types(event: ModelEvent) -> None:
    """Raise `TypeError` for a value that a parser copied from a field of an unexpected type."""
    texts: tuple[object, ...] = ()
    match event:
        case Delta():
            texts = (event.text,)
            if not isinstance(event.logprobs, list | tuple):
                raise TypeError
        case ModelToolCall():
            texts = event.id, event.name, event.arguments
        case BlockEnd():
            texts = (event.phase or "",)
        case UsageUpdate(usage) | Finish(_, usage):
            for count in (
                usage.input,
                usage.output,
                usage.cached,
                usage.cache_written,
                usage.reasoning,
            ):
                _check_token_count(count)
    if not all(isinstance(text, str) for text in texts):
        raise TypeError


def _check_token_count(count: object) -> int:
    if not isinstance(count, int) or not 0 <= count < _MAX_TOKEN_COUNT:
        raise TypeError
    return count


def _add_tool_count_hint(error: ServiceError, prompt: Prompt) -> ServiceError:
    tool_count = len(prompt.functions)
    if tool_count <= _MAX_PORTABLE_TOOL_COUNT or "tools" not in error.message:
        return error
    hint = f"The turn offers {tool_count} tools. A toolset with router: true offers only two."
    return ServiceError(error.code, f"{error.message} {hint}")
