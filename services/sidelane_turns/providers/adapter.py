"""The provider adapter interface, and helpers that the adapters share. No I/O."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_turns.conversation import (
    Finish,
    Json,
    ModelEvent,
    ModelToolResult,
    Prompt,
    StopReason,
    TokenUsage,
    join_text,
)
from sidelane_turns.providers.schema_dialects import SchemaDialect
from sidelane_validation.model import Model, Provider

ResponseParser = Callable[[Json], Iterator[ModelEvent]]

NO_THINKING = ("thinking", {"type": "disabled"})
# Only an identifier is quoted in an error message: free text could echo the request.
_REASON_IDENTIFIER = re.compile(r"[a-z_]{1,40}")


@dataclass(frozen=True, slots=True)
class ProviderAdapter:
    # The provider's name in OpenTelemetry's GenAI conventions.
    vendor: str
    path: str
    # Takes the API key.
    build_headers: Callable[[str | None, Model, Prompt], dict[str, str]]
    # Takes the base URL and whether to stream. Raises for a setting that the API lacks.
    build_request: Callable[[Prompt, str, bool], Json]
    parse_response: ResponseParser
    # Creates the parser of one stream, which receives each event and then an empty object.
    create_stream_parser: Callable[[], ResponseParser]
    schema_dialect: SchemaDialect
    # The endpoint that counts a request's input tokens, and the request fields that it accepts.
    token_count_path: str | None = None
    token_count_fields: tuple[str, ...] = ()
    # The provider rejects a lower `max_output_tokens`.
    min_output_tokens: int = 1


def build_bearer_headers(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def build_openai_headers(key: str | None, model: Model, _prompt: Prompt) -> dict[str, str]:
    # On Azure's versioned endpoints, a bearer token must be a Microsoft Entra token.
    return {"api-key": key} if key and model.url_query else build_bearer_headers(key)


def make_unsupported_error(setting: str) -> ServiceError:
    return make_validation_error(
        setting, "This model's provider does not support this setting or its value."
    )


def map_settings(
    settings: Mapping[str, Any], field_paths: Mapping[str, str], provider: Provider
) -> Json:
    """Build a body with `settings` at their dotted `field_paths`. Reject any that has no path."""
    body: Json = {}
    for key, value in settings.items():
        native_provider, _, name = key.rpartition(":")
        path = name if native_provider == provider else field_paths.get(key)
        if path is None:
            raise make_unsupported_error(name)
        parent, _, field = path.rpartition(".")
        (body.setdefault(parent, {}) if parent else body)[field] = value
    return body


def format_result_text(result: ModelToolResult) -> str:
    """Return the text of `result`, with an error prefix for APIs that have no error flag."""
    return f"Error: {join_text(result.parts)}" if result.is_error else join_text(result.parts)


def parse_openai_usage(usage: Json, input_prefix: str, output_prefix: str) -> TokenUsage:
    """Parse `usage` from either OpenAI API. Their fields differ only in the prefixes."""
    input_details = usage.get(f"{input_prefix}_tokens_details") or {}
    output_details = usage.get(f"{output_prefix}_tokens_details") or {}
    return TokenUsage(
        usage.get(f"{input_prefix}_tokens") or 0,
        usage.get(f"{output_prefix}_tokens") or 0,
        input_details.get("cached_tokens") or 0,
        input_details.get("cache_write_tokens") or 0,
        output_details.get("reasoning_tokens") or 0,
    )


def build_finish(
    reason: str | None,
    stops: Mapping[str, StopReason],
    usage: TokenUsage,
    stop_sequence: str | None = None,
) -> Finish:
    """Map `reason` through `stops`, ignoring case. A missing or unknown reason is a failure."""
    reason = (reason or "").lower()
    if reason in stops:
        return Finish(stops[reason], usage, stop_sequence)
    is_identifier = _REASON_IDENTIFIER.fullmatch(reason)
    return Finish("failed", usage, failure_reason=reason if is_identifier else None)
