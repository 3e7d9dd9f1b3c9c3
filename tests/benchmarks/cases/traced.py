"""The same call with every span exported over OTLP, and with none."""

from dataclasses import replace

from tests.benchmarks import orders, toolset
from tests.benchmarks.upstream import encode_response


def discard_spans(target, headers, body):
    return encode_response(b"", content_type=b"application/x-protobuf")


def run(bench):
    upstream, collector = (
        bench.start_upstream(orders.handle_request),
        bench.start_upstream(discard_spans),
    )
    untraced, traced = (
        bench.start_sidelane(),
        bench.start_sidelane({"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}),
    )
    targets = [
        replace(toolset.create_orders_target(sidelane, upstream), name=name)
        for name, sidelane in {"Tracing off": untraced, "Every call traced": traced}.items()
    ]
    yield bench.compare_targets("Tracing", targets)
    # The SDK warns when its queue is full. Dropped spans would inflate the measured rate.
    assert "opentelemetry" not in traced.output, traced.output
