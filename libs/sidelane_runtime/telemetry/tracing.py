"""Spans. Every request gets trace ids; the OpenTelemetry SDK is loaded only if it exports."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from random import getrandbits
from types import TracebackType
from typing import Literal, Self

from sidelane_core.errors import ServiceError
lazy from sidelane_runtime.telemetry.otlp import OtlpExporter

SpanKind = Literal["internal", "server", "client"]
AttributeValue = str | int | float | bool | list[str]

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?"
)
_current: ContextVar[Span | None] = ContextVar("span", default=None)
_exporter: OtlpExporter | None = None

get_current_span = _current.get


class Span:
    """A context manager. Its name and attributes contain names and counts, never a value.

    It continues `traceparent` if that is valid, else the current span, else it starts a trace.
    """

    __slots__ = (
        "_token",
        "attributes",
        "error",
        "kind",
        "name",
        "parent_id",
        "sampled",
        "span_id",
        "started",
        "trace_id",
    )

    def __init__(
        self, name: str, kind: SpanKind = "internal", traceparent: str | None = None
    ) -> None:
        self.name = name
        self.kind = kind
        self.attributes: dict[str, AttributeValue] = {}
        self.error: str | None = None
        self.span_id = getrandbits(64).to_bytes(8).hex()
        self.parent_id: str | None
        self.started = 0
        if traceparent and (remote := _TRACEPARENT.fullmatch(traceparent)):
            self.trace_id, self.parent_id = remote[1], remote[2]
            self.sampled = bool(int(remote[3], 16) & 1)
        elif parent := _current.get():
            self.trace_id, self.parent_id = parent.trace_id, parent.span_id
            self.sampled = parent.sampled
        else:
            self.trace_id = getrandbits(128).to_bytes(16).hex()
            self.parent_id, self.sampled = None, True

    @classmethod
    def from_traceparent(cls, traceparent: str) -> Self:
        """Return a span with only the ids and the flag of another service's `traceparent`."""
        span = cls.__new__(cls)
        span.trace_id, span.span_id = traceparent[3:35], traceparent[36:52]
        span.sampled = traceparent.endswith("1")
        return span

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-{'01' if self.sampled else '00'}"

    @property
    def is_exported(self) -> bool:
        return _exporter is not None and self.sampled

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        if _exporter:
            _exporter.start_span(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        _current.reset(self._token)
        if _exporter and self.sampled:
            if error is not None:
                self.error = error.code if isinstance(error, ServiceError) else type(error).__name__
            _exporter.end_span(self)


def continue_trace(name: str, parent: Span | str | None) -> Span | None:
    """Return the server span of a bus request. `parent` is a local span or a `traceparent`.

    Only an exporter would read it. Without one, make `parent` the current span and return None.
    """
    if not parent:
        return None
    if _exporter:
        return Span(name, "server", parent if isinstance(parent, str) else parent.traceparent)
    _current.set(Span.from_traceparent(parent) if isinstance(parent, str) else parent)
    return None


def get_current_traceparent() -> str | None:
    span = _current.get()
    return span.traceparent if span else None


def set_span_attributes(attributes: dict[str, AttributeValue]) -> None:
    if _exporter and (span := _current.get()):
        span.attributes.update(attributes)


@contextmanager
def export_spans(service: str) -> Iterator[None]:
    """Export spans within the context, if the standard `OTEL_*` settings enable it."""
    global _exporter
    has_endpoint = any(
        os.environ.get(f"OTEL_EXPORTER_OTLP_{infix}ENDPOINT") for infix in ("", "TRACES_")
    )
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if not has_endpoint or is_disabled or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        yield
        return
    _exporter = exporter = OtlpExporter(service)
    try:
        yield
    finally:
        _exporter = None
        exporter.close()
