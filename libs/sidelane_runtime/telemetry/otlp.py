"""Finished spans, sampled, batched and sent over OTLP by the OpenTelemetry SDK.

The SDK's span objects and encoder add about 20% to the CPU time of a traced call, so this module
encodes OTLP itself. That uses the exporter's private client, so pyproject.toml caps its version.
"""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, cast

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, DEFAULT_ON, Decision, ParentBased
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from sidelane_runtime.settings import StartupError
from sidelane_runtime.telemetry.tracing import Span

log = logging.getLogger(__name__)

_SAMPLED_CONTEXT = trace.SpanContext(1, 1, False, trace.TraceFlags(trace.TraceFlags.SAMPLED))
_VALUE_FIELDS = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}
_SPAN_KINDS = {
    "internal": trace_pb2.Span.SPAN_KIND_INTERNAL,
    "server": trace_pb2.Span.SPAN_KIND_SERVER,
    "client": trace_pb2.Span.SPAN_KIND_CLIENT,
}


class OtlpExporter:
    def __init__(self, service: str) -> None:
        if os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc":
            raise StartupError("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf.")
        os.environ.setdefault("OTEL_SERVICE_NAME", f"sidelane-{service}")
        # The SDK's own defaults drop spans from about 400 calls a second.
        os.environ.setdefault("OTEL_BSP_MAX_QUEUE_SIZE", "32768")
        os.environ.setdefault("OTEL_BSP_SCHEDULE_DELAY", "1000")
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler
        self._follows_parent = isinstance(self._sampler, ParentBased)
        self._processor = BatchSpanProcessor(_SpanBatchExporter())

    def start_span(self, span: Span) -> None:
        # Each sampler that the settings can name either follows the parent or ignores it.
        if span.parent_id is None or not self._follows_parent:
            span.sampled = self._sampler in (DEFAULT_ON, ALWAYS_ON) or self._should_sample(span)
        span.started = time.time_ns()

    def end_span(self, span: Span) -> None:
        self._processor.on_end(cast(ReadableSpan, _FinishedSpan(span, time.time_ns())))

    def close(self) -> None:
        self._processor.shutdown()

    def _should_sample(self, span: Span) -> bool:
        result = self._sampler.should_sample(None, int(span.trace_id, 16), span.name)
        return result.decision is Decision.RECORD_AND_SAMPLE


class _FinishedSpan(NamedTuple):
    span: Span
    end_time_ns: int
    # The only attribute that the batch processor reads.
    context: trace.SpanContext = _SAMPLED_CONTEXT


class _SpanBatchExporter(OTLPSpanExporter):
    def __init__(self) -> None:
        super().__init__()
        # The exporter logs every attempt; `_log_state_change` logs once for each outage.
        logging.getLogger(OTLPSpanExporter.__module__).disabled = True
        self._is_failing = False
        scope = InstrumentationScope("sidelane")
        empty_span = ReadableSpan(
            "", _SAMPLED_CONTEXT, resource=Resource.create(), instrumentation_scope=scope
        )
        self._request_template = encode_spans([empty_span])
        del self._request_template.resource_spans[0].scope_spans[0].spans[:]

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        request = ExportTraceServiceRequest()
        request.CopyFrom(self._request_template)
        add_span = request.resource_spans[0].scope_spans[0].spans.add
        for span, ended_at, _ in cast(Sequence[_FinishedSpan], spans):
            message = add_span(
                trace_id=bytes.fromhex(span.trace_id),
                span_id=bytes.fromhex(span.span_id),
                parent_span_id=bytes.fromhex(span.parent_id or ""),
                name=span.name,
                kind=_SPAN_KINDS[span.kind],
                start_time_unix_nano=span.started,
                end_time_unix_nano=ended_at,
            )
            for name, value in span.attributes.items():
                hashable = tuple(value) if isinstance(value, list) else value
                # Token counts come from the model, and an invalid one must not fail the batch.
                with suppress(KeyError, TypeError, ValueError):
                    message.MergeFromString(_encode_attribute(name, hashable))
            if span.error:
                message.MergeFromString(_encode_attribute("error.type", span.error))
                message.status.code = trace_pb2.Status.STATUS_CODE_ERROR
        result = self._client.export(request.SerializeToString())
        self._log_state_change(not result.success, result.status_code)
        return SpanExportResult.SUCCESS if result.success else SpanExportResult.FAILURE

    def _log_state_change(self, is_failing: bool, status_code: int | None) -> None:
        if is_failing and not self._is_failing:
            log.warning(
                "The trace collector at OTEL_EXPORTER_OTLP_ENDPOINT %s. "
                "Spans are dropped until it accepts them.",
                f"responded with HTTP {status_code}" if status_code else "is unreachable",
            )
        elif self._is_failing and not is_failing:
            log.info("The trace collector accepts spans again.")
        self._is_failing = is_failing


@lru_cache(maxsize=4096, typed=True)
def _encode_attribute(name: str, value: Any) -> bytes:
    """Encode a span with only this attribute. Merging it into another appends the attribute."""
    attribute = KeyValue(key=name, value=_build_any_value(value))
    return bytes(trace_pb2.Span(attributes=[attribute]).SerializeToString())


def _build_any_value(value: Any) -> AnyValue:
    if isinstance(value, tuple):
        return AnyValue(array_value=ArrayValue(values=map(_build_any_value, value)))
    return AnyValue(**{_VALUE_FIELDS[type(value)]: value})
