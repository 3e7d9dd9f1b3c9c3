"""The base class of the response builders of every API."""

from abc import ABC, abstractmethod
from typing import Any

from sidelane_core.errors import ServiceError
from sidelane_protocols.llm_api_errors import encode_sse_event
from sidelane_turns.conversation import Json, TokenUsage, TurnEvent
from sidelane_turns.loop import TurnLoop

# Both APIs name the server that ran a tool.
SERVER_LABEL = "sidelane"


def serialize_openai_usage(usage: TokenUsage, input_prefix: str, output_prefix: str) -> Json:
    """Serialize `usage` for either OpenAI API. Their fields differ only in the prefixes."""
    return {
        f"{input_prefix}_tokens": usage.input,
        f"{input_prefix}_tokens_details": {
            "cached_tokens": usage.cached,
            "cache_write_tokens": usage.cache_written,
        },
        f"{output_prefix}_tokens": usage.output,
        f"{output_prefix}_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.input + usage.output,
    }


class ResponseBuilder(ABC):
    """Builds one response from a turn's events, and its server-sent events if `stream` is set."""

    def __init__(self, body: Json, stream: bool) -> None:
        self.body = body
        self.stream = stream
        self._queued_events: list[bytes] = []

    @abstractmethod
    def start_stream(self) -> None: ...

    @abstractmethod
    def handle_event(self, event: TurnEvent) -> None: ...

    @abstractmethod
    def finalize_body(self, loop: TurnLoop, error: ServiceError | None) -> None:
        """Complete `body`, which is stored before the stream's final event is sent."""

    @abstractmethod
    def end_stream(self, error: ServiceError | None) -> None: ...

    def drain_events(self) -> bytes:
        events, self._queued_events = self._queued_events, []
        return b"".join(events)

    def _queue_event(self, event_type: str, **fields: Any) -> None:
        if self.stream:
            self._queued_events.append(encode_sse_event({"type": event_type, **fields}))
