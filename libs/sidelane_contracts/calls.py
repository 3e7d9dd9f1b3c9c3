"""A tool call and its result, the same for every kind of tool."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field
from pydantic_core import from_json, to_json

from sidelane_contracts.base import Message, Subject, create_model
from sidelane_contracts.caller import Caller
from sidelane_core.sensitive_values import REVEAL, Variables

_POSITIONAL_FIELDS = {"content", "structured", "error"}


class ToolRef(Message):
    """The declaration and version that a call was validated against."""

    org: str
    id: str
    version: int
    # The tool's name within a declaration that provides several tools.
    member: str | None = None


class ToolCall(Message):
    caller: Caller
    tool: str
    ref: ToolRef
    arguments: dict[str, Any] = Field(repr=False)
    variables: Variables
    # Whether the call consumed an approval.
    is_approved: bool = False
    # If true, a composite tool may only continue a paused call, and must not start anew.
    must_resume: bool = False

    def to_wire(self) -> bytes:
        # Most fields of a caller have their defaults, which are cheaper to fill in than to parse.
        return self.__pydantic_serializer__.to_json(self, context=REVEAL, exclude_defaults=True)


class ToolResult(Message):
    """Content remains encoded JSON from the producing service to the entry point."""

    content: bytes = Field(b"[]", repr=False, description="A JSON array of MCP content blocks.")
    structured: bytes | None = Field(None, repr=False, description="Any JSON value.")
    # An error code such as `timeout` or `http_500`, for events; None on success.
    error: str | None = None
    # The upstream result's `_meta`. Set only for a tool of an MCP App, whose page may read it.
    meta: dict[str, Any] | None = Field(None, repr=False)
    # A connector's `response_headers`. They are separate from `content`, which programs parse.
    headers: dict[str, str] | None = Field(None, repr=False)
    # The seconds that the upstream asked to wait before a retry.
    retry_after: int | None = None

    @classmethod
    def from_text(
        cls, text: str, error: str | None = None, structured: bytes | None = None
    ) -> Self:
        content = b'[{"type":"text","text":%b}]' % to_json(text)
        return create_model(cls, {"content": content, "structured": structured, "error": error})

    @classmethod
    def from_value(cls, value: Any, error: str | None = None) -> Self:
        if isinstance(value, str):
            return cls.from_text(value, error)
        encoded = to_json(value, inf_nan_mode="null")
        return cls.from_text(encoded.decode(), error, encoded)

    @property
    def is_error(self) -> bool:
        return self.error is not None

    def parse_blocks(self) -> list[dict[str, Any]]:
        blocks: list[dict[str, Any]] = from_json(self.content)
        return blocks

    def get_text(self) -> str:
        return "\n".join(block["text"] for block in self.parse_blocks() if block["type"] == "text")

    def get_model_content(self) -> bytes:
        """Return `content` with a last block for `headers`, since a model reads only blocks."""
        if not self.headers:
            return self.content
        blocks = self.content.strip()[1:-1].strip()
        header_block = to_json({"type": "text", "text": format_headers(self.headers)})
        return b"[%b%b%b]" % (blocks, b"," if blocks else b"", header_block)

    def get_value(self) -> Any:
        """Return the structured content if present, else the text."""
        return self.get_text() if self.structured is None else from_json(self.structured)

    def to_wire(self) -> bytes:
        """Serialize as a header line, then `content` and `structured` without re-encoding.

        The header has the length of `content`, a space and `error`. If other fields are set, a tab
        and a JSON object of them follow; a receiver ignores the fields that it does not know.
        """
        header = b"%d %b" % (len(self.content), (self.error or "").encode())
        if not self.model_fields_set <= _POSITIONAL_FIELDS:
            header += b"\t" + self.__pydantic_serializer__.to_json(
                self, exclude=_POSITIONAL_FIELDS, context=REVEAL
            )
        return b"".join((header, b"\n", self.content, self.structured or b""))

    @classmethod
    def from_wire(cls, data: bytes) -> Self:
        start = data.index(b"\n") + 1
        header, _, named_fields = data[: start - 1].partition(b"\t")
        content_length, _, error = header.partition(b" ")
        end = start + int(content_length)
        fields = {
            "content": data[start:end],
            "structured": data[end:] or None,
            "error": error.decode() or None,
        }
        return create_model(cls, fields | from_json(named_fields) if named_fields else fields)


def format_headers(headers: Mapping[str, str]) -> str:
    lines = (f"{name}: {value}" for name, value in headers.items())
    return "\n".join(["Response headers:", *lines])


CALL_CONNECTOR = Subject(
    "dispatch", "call_connector", ToolCall, ToolResult, has_side_effects=True, shares_messages=True
)
