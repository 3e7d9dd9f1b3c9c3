"""Published events. They contain names, ids and counts, never a variable's value or a result."""

from operator import not_
from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

TYPE_PREFIX = "sidelane."

Outcome = Literal["ok", "error", "cancelled"]


def get_outcome(error: str | None) -> Outcome:
    return "ok" if error is None else "cancelled" if error == "cancelled" else "error"


class DomainEvent(BaseModel):
    """The `data` of a CloudEvent. The audit can filter on its key, end user, tool and outcome."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    event_type: ClassVar[str]

    key: str | None = Field(description="The id of the key or issuer that caused this.")
    end_user: str | None = Field(
        None,
        exclude_if=lambda end_user: end_user is None,
        description="A keyed digest of the end user. Absent if there is none.",
    )


def build_event_subject(org: str, event_type: str) -> str:
    return f"sidelane.events.{org}.{event_type}"


class _ToolEvent(DomainEvent):
    delegates: tuple[str, ...] = Field(
        (), exclude_if=not_, description="For an alias: the tools behind it, outermost first."
    )
    step: str | None = Field(
        None, exclude_if=not_, description="The id of the workflow step that made the call."
    )


class ToolCalled(_ToolEvent):
    """A call was sent to its tool, and ended."""

    event_type = "tool.called"

    tool: str
    version: int
    entrance: str
    outcome: Outcome
    error: str | None = Field(description="An error code, such as `timeout` or `http_500`.")
    duration_ms: float
    tool_variables: list[str] = Field(description="The names that the tool received.")
    tool_variables_ignored: list[str]
    parent_span_id: str | None


class ToolRefused(_ToolEvent):
    """A call was rejected before execution."""

    event_type = "tool.refused"

    tool: str | None = Field(description="Null if there is no such tool.")
    entrance: str
    outcome: Literal["refused"] = "refused"
    error: str
    field: str | None


class ModelCalled(DomainEvent):
    """One request to a model, in a turn."""

    event_type = "model.called"

    model: str
    outcome: Outcome
    input_tokens: int
    output_tokens: int
    duration_ms: float
    parent_span_id: str | None


class DeclarationChanged(DomainEvent):
    """A declaration, key or organisation was created, updated or deleted."""

    event_type = "declaration.changed"

    action: Literal["created", "updated", "deleted"]
    collection: str
    id: str
    name: str
    version: int


class SecretsOpened(DomainEvent):
    """The vault decrypted secrets for a service."""

    event_type = "secrets.opened"

    owner: str
    names: list[str]


class KeysRotated(DomainEvent):
    """The vault's data keys were rewrapped."""

    event_type = "vault.rotated"

    key_version: int
