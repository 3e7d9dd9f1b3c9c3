"""A recording OTLP/HTTP collector."""

from dataclasses import dataclass

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.harness.upstream import Upstream


@dataclass(frozen=True)
class ExportedSpan:
    service: str
    name: str
    trace_id: str
    span_id: str
    parent_id: str
    attributes: dict
    raw: object  # The protobuf message, for its kind, status, events and times.


class OtlpCollector(Upstream):
    def __init__(self):
        super().__init__()
        self.default = lambda _: web.Response(content_type="application/x-protobuf")
        self._spans = []
        self._decoded_count = 0

    def list_exported_spans(self):
        for request in self.requests[self._decoded_count :]:
            self._decoded_count += 1
            if request.path == "/v1/traces":
                self._spans += _decode_spans(request.body)
        return list(self._spans)


def _decode_spans(body):
    return [
        ExportedSpan(
            _decode_attributes(batch.resource).get("service.name"),
            span.name,
            span.trace_id.hex(),
            span.span_id.hex(),
            span.parent_span_id.hex(),
            _decode_attributes(span),
            span,
        )
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in batch.scope_spans
        for span in scope.spans
    ]


def _decode_attributes(owner):
    return {pair.key: _decode_value(pair.value) for pair in owner.attributes}


def _decode_value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_decode_value(item) for item in value.array_value.values]
    return getattr(value, kind) if kind else None
