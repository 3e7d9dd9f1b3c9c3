"""A direct tool call and its response, identical over REST, over NATS and as a run's result."""

from typing import Any

from pydantic import BaseModel, Field
from pydantic_core import to_json

from sidelane_contracts.calls import ToolResult
from sidelane_core.sensitive_values import Scalar


class CallRequest(BaseModel, defer_build=True):
    arguments: dict[str, Any] = Field({}, description="What a model would write.")
    tool_variables: dict[str, Scalar] = Field({}, description="What it must not see.")
    background: bool = Field(False, description="Return a run instead of the result.")


class CallReply(BaseModel, defer_build=True):
    tool: str
    is_error: bool
    content: list[dict[str, Any]] = Field(description="MCP content blocks.")
    structured_content: Any
    response_headers: dict[str, str] = Field(
        {}, description="The connector's `response_headers` that the API sent. Absent if none."
    )
    trace_id: str


def encode_call_response(tool: str, result: ToolResult, trace_id: str) -> bytes:
    """Serialize a `CallReply` without parsing the content of `result`."""
    return b'{"tool":%b,"is_error":%b,"content":%b,"structured_content":%b%b,"trace_id":"%b"}' % (
        to_json(tool),
        b"true" if result.is_error else b"false",
        result.content,
        result.structured or b"null",
        b',"response_headers":%b' % to_json(result.headers) if result.headers else b"",
        trace_id.encode(),
    )
