"""Conversation types that are independent of the provider and of the entry point.

No type has a field for a call variable, and a provider receives only a `Prompt`.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic_core import from_json

Json = dict[str, Any]

# On `/chat/completions`, a transcript follows this marker and `__` in a call id.
TRANSCRIPT_MARKER = "__sidelane"


def drop_none(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def drop_defaults(settings: Mapping[str, Any], *defaults: tuple[str, Any]) -> Json:
    """Return `settings` without the (name, value) pairs in `defaults`."""
    return {name: value for name, value in settings.items() if (name, value) not in defaults}


def generate_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(16)}"


# Items and their parts are stored in responses. Each alias is a stored name and must not change.
@dataclass(frozen=True, slots=True)
class Text:
    text: Annotated[str, Field(alias="text")]
    refusal: Annotated[bool, Field(alias="refusal")] = False
    # The part's prompt-cache breakpoints: see `cache_breakpoints`.
    cache: Annotated[Json | None, Field(alias="cache")] = None
    kind: Annotated[Literal["text"], Field(alias="kind")] = "text"


@dataclass(frozen=True, slots=True)
class Media:
    """An image or a document. Sidelane never fetches `url`; it may be a data URL."""

    kind: Annotated[Literal["image", "file"], Field(alias="kind")]
    url: Annotated[str, Field(alias="url")]
    detail: Annotated[str | None, Field(alias="detail")] = None
    filename: Annotated[str | None, Field(alias="filename")] = None
    cache: Annotated[Json | None, Field(alias="cache")] = None


Part = Annotated[Text | Media, Field(discriminator="kind")]


@dataclass(frozen=True, slots=True)
class ChatMessage:
    role: Annotated[Literal["system", "developer", "user", "assistant"], Field(alias="role")]
    parts: Annotated[Sequence[Part], Field(alias="parts")]
    phase: Annotated[str | None, Field(alias="phase")] = None
    kind: Annotated[Literal["said"], Field(alias="kind")] = "said"


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: Annotated[str, Field(alias="text")]
    # The provider requires this when the reasoning is resent: see `reasoning_signatures`.
    signature: Annotated[str | None, Field(alias="seal")] = None
    kind: Annotated[Literal["reasoning"], Field(alias="kind")] = "reasoning"


@dataclass(frozen=True, slots=True)
class ModelToolCall:
    id: Annotated[str, Field(alias="id")]
    name: Annotated[str, Field(alias="name")]
    arguments: Annotated[str, Field(alias="arguments")]
    # True when Sidelane executes the call, false when the client does.
    is_server_side: Annotated[bool, Field(alias="served")] = False
    cache: Annotated[Json | None, Field(alias="cache")] = None
    kind: Annotated[Literal["call"], Field(alias="kind")] = "call"


@dataclass(frozen=True, slots=True)
class ModelToolResult:
    call_id: Annotated[str, Field(alias="call_id")]
    parts: Annotated[Sequence[Part], Field(alias="parts")]
    is_error: Annotated[bool, Field(alias="is_error")] = False
    cache: Annotated[Json | None, Field(alias="cache")] = None
    kind: Annotated[Literal["result"], Field(alias="kind")] = "result"


Item = Annotated[
    ChatMessage | Reasoning | ModelToolCall | ModelToolResult, Field(discriminator="kind")
]


def build_error_result(call: ModelToolCall, message: str) -> ModelToolResult:
    return ModelToolResult(call.id, [Text(message)], is_error=True)


def get_role(item: Item) -> str:
    if isinstance(item, ChatMessage):
        return item.role
    return "tool" if isinstance(item, ModelToolResult) else "assistant"


def parse_arguments(text: str) -> Json | None:
    """Parse `text`, and return None if it is not a JSON object."""
    try:
        arguments = from_json(text, allow_inf_nan=False)
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def join_text(parts: Sequence[Part]) -> str:
    return "\n".join(part.text if isinstance(part, Text) else f"[{part.kind}]" for part in parts)


@dataclass(frozen=True, slots=True)
class FunctionDefinition:
    """A tool as a model sees it."""

    name: str
    description: str | None
    parameters: Json
    strict: bool | None = None
    cache: Json | None = None
    # Optional fields that only one API defines, by provider. The other providers ignore them.
    native_fields: Mapping[str, Json] | None = None

    def get_native_fields(self, provider: str) -> Json:
        return self.native_fields.get(provider, {}) if self.native_fields else {}


@dataclass(frozen=True, slots=True)
class ToolChoice:
    mode: Literal["auto", "none", "required"] = "auto"
    name: str | None = None
    # If set, the model may call only these of the prompt's functions, in every round.
    allowed_names: tuple[str, ...] | None = None

    def allows_tool(self, name: str) -> bool:
        return self.allowed_names is None or name in self.allowed_names


@dataclass(frozen=True, slots=True)
class Prompt:
    items: Sequence[Item]
    functions: Sequence[FunctionDefinition] = ()
    choice: ToolChoice = field(default_factory=ToolChoice)
    # Keyed by the dotted Responses field where that API has one, else by Anthropic's.
    # A field that is forwarded unchanged, and only within its own API, is `PROVIDER:FIELD`.
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class TokenUsage:
    """`input` counts cached tokens too, and `output` reasoning tokens."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_written: int = 0
    reasoning: int = 0

    def __add__(self, other: TokenUsage) -> TokenUsage:
        return TokenUsage(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.cache_written + other.cache_written,
            self.reasoning + other.reasoning,
        )


StopReason = Literal[
    "done",
    "stop_sequence",
    "length",
    "filtered",
    "failed",
    "client_tools",
    "approval",
    "rounds",
    "cancelled",
]
SUCCESSFUL_STOPS: frozenset[StopReason] = frozenset({"done", "stop_sequence"})


@dataclass(frozen=True, slots=True)
class RequestAccepted:
    """The provider accepted the request, so the stream to the client can start."""


@dataclass(frozen=True, slots=True)
class Delta:
    kind: Literal["text", "refusal", "reasoning"]
    text: str
    # In the provider's format. They can be requested only through the same API.
    logprobs: Sequence[Json] = ()


@dataclass(frozen=True, slots=True)
class BlockEnd:
    """Ends a sequence of deltas. A signature with no preceding deltas is hidden reasoning."""

    signature: str | None = None
    phase: str | None = None


@dataclass(frozen=True, slots=True)
class UsageUpdate:
    """The cumulative token counts of a request, for when it ends without a `Finish`."""

    usage: TokenUsage


@dataclass(frozen=True, slots=True)
class Finish:
    stop: StopReason
    usage: TokenUsage
    stop_sequence: str | None = None
    # The provider's stop reason, set only when `stop` is "failed".
    failure_reason: str | None = None


ModelEvent = RequestAccepted | Delta | BlockEnd | ModelToolCall | UsageUpdate | Finish
TurnEvent = RequestAccepted | Delta | ChatMessage | Reasoning | ModelToolCall | ModelToolResult


def is_model_output(event: ModelEvent) -> bool:
    """Return False if a request that fails after `event` can be repeated unnoticed."""
    if isinstance(event, Delta):
        return bool(event.text)
    return not isinstance(event, RequestAccepted | UsageUpdate)
