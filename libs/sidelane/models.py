"""The API's response models.

Each model is the JSON object itself, so it is serialisable and includes fields that a newer server
adds. The annotated fields are also attributes. A `repr` shows only names and ids.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NotRequired, TypedDict

JsonObject = dict[str, Any]
Variables = Mapping[str, str | int | float | bool]
RunStatus = Literal[
    "queued", "running", "awaiting_approval", "input_required", "completed", "failed", "cancelled"
]
ApprovalStatus = Literal["pending", "approved", "rejected", "used", "expired"]


class ResponseModel(dict[str, Any]):
    _repr_fields: ClassVar[Sequence[str]] = ()

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in self:
                raise AttributeError(f"{type(self).__name__} has no field {name}")
            return self[name]

    def __repr__(self) -> str:
        fields = (f"{name}={self[name]!r}" for name in self._repr_fields if name in self)
        return f"{type(self).__name__}({', '.join(fields)})"


class Record(ResponseModel):
    """An entry of a collection. Collection-specific fields are items: `record["http_url"]`."""

    _repr_fields = ("id", "name", "version")

    id: str
    name: str
    version: int
    created_at: str
    updated_at: str


class NewKey(Record):
    """A newly created key or organisation. No later response contains `key`."""

    key: str


class Tool(ResponseModel):
    _repr_fields = ("name",)

    name: str
    description: str
    parameters: JsonObject
    call_variables: JsonObject
    required_tool_variables: list[str]


class ToolResult(ResponseModel):
    _repr_fields = ("tool", "is_error", "trace_id")

    tool: str
    is_error: bool
    content: list[JsonObject]
    structured_content: Any
    trace_id: str

    @property
    def response_headers(self) -> dict[str, str]:
        headers: dict[str, str] = self.get("response_headers", {})
        return headers

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.content if block["type"] == "text")


class RunError(TypedDict):
    code: str
    message: str


class Run(ResponseModel):
    _repr_fields = ("id", "target", "status")

    id: str
    kind: str
    target: str | None
    status: RunStatus
    result: Any
    error: RunError | None
    trace_id: str

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed", "cancelled")


class Approval(ResponseModel):
    """A held tool call, or a form's job that waits for approval."""

    _repr_fields = ("id", "tool", "status")

    id: str
    kind: Literal["tool_call", "job"]
    status: ApprovalStatus
    tool: str
    arguments: JsonObject | None
    variables: JsonObject | None
    requested_by: JsonObject
    payload_hash: str | None
    reason: str | None


class Event(ResponseModel):
    """An entry of the audit log. The fields of its `type` are items: `event["tool"]`."""

    _repr_fields = ("type", "time", "trace_id")

    event_id: str
    type: str
    time: str
    trace_id: str | None
    key: str | None


class Trace(ResponseModel):
    _repr_fields = ("trace_id",)

    trace_id: str
    interpretation: JsonObject
    tool_calls: list[JsonObject]
    model_calls: list[JsonObject]
    refusals: list[JsonObject]
    events: list[JsonObject]


class Usage(ResponseModel):
    _repr_fields = ("totals",)

    data: list[JsonObject]
    totals: dict[str, float]


class Status(ResponseModel):
    """The requesting key's identity and, with the scope `read`, the deployment's health."""

    _repr_fields = ("organization", "scopes")

    organization: str
    key_name: str
    scopes: list[str]
    expires_at: str | None
    services: dict[str, bool]
    encrypts: bool | None


class Declared(TypedDict):
    """One declaration to apply, or an exported one."""

    collection: str
    body: JsonObject
    # Paths of the secrets in `body`. `apply` rejects one in a field that is stored in plaintext.
    secrets: NotRequired[list[list[str | int]]]


class ImportReport(ResponseModel):
    """The actual or previewed effect of importing an OpenAPI document."""

    _repr_fields = ("name", "preview")

    name: str
    preview: bool
    imported: list[JsonObject]
    skipped: list[JsonObject]
    missing: list[JsonObject]


class Change(ResponseModel):
    """The actual or dry-run effect of applying one declaration. It contains no secret."""

    _repr_fields = ("collection", "name", "action")

    collection: str
    name: str
    action: Literal["created", "updated", "unchanged", "deleted", "failed"]
    id: str | None
    version: int | None
    adopted: bool
    error: str | None
    before: JsonObject | None
    after: JsonObject | None
    secrets_set: list[str]
    warnings: list[str]
