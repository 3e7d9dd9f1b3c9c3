import contextlib
import os
from unittest import mock

import pytest

from sidelane_cli.local.ports import find_free_port
from sidelane_runtime.telemetry.otlp import OtlpExporter
from sidelane_runtime.telemetry.tracing import Span
from tests.harness.collector import OtlpCollector


@pytest.mark.parametrize("count", [2**70, None, {"cached": 1}, [[1]]])
def test_unencodable_attribute_does_not_drop_the_span(count):
    with contextlib.closing(OtlpCollector()) as collector, mock.patch.dict(os.environ):
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
        exporter = OtlpExporter("turns")
        for tokens in count, 7:
            span = Span("chat")
            span.attributes = {"tokens": tokens, "model": "m"}
            exporter.start_span(span)
            exporter.end_span(span)
        exporter.close()
        exported_attributes = [span.attributes for span in collector.list_exported_spans()]
    assert exported_attributes == [{"model": "m"}, {"tokens": 7, "model": "m"}]


def test_unreachable_collector_is_logged_once(caplog):
    environment = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{find_free_port()}",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "0.1",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1",
    }
    with mock.patch.dict(os.environ, environment):
        exporter = OtlpExporter("turns")
        for _ in range(5):
            span = Span("chat")
            exporter.start_span(span)
            exporter.end_span(span)
        exporter.close()
    [message] = caplog.messages
    assert "OTEL_EXPORTER_OTLP_ENDPOINT is unreachable" in message
