"""Requests for form tools. The forms service selects them for each user and executes them."""

from typing import Any

from pydantic import ConfigDict, Field

from sidelane_contracts.base import Message, RawJson, Subject
from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_core.sensitive_values import Variables

# A key's policy matches these tools by their prefixed catalogue names.
TOOL_PREFIX = "forms__"
# Slightly above the forms service's timeout for resolving a form.
FORM_TIMEOUT_SECONDS = 65


class ListFormToolsRequest(Message):
    caller: Caller
    as_agent: bool = True


class FormTools(Message):
    tools: list[dict[str, Any]] = Field(description="MCP tool definitions.")


class FormToolCall(Message):
    # Otherwise a number such as 1e999 would be serialized as null, and read as an empty field.
    model_config = ConfigDict(ser_json_inf_nan="strings")

    caller: Caller
    tool: str
    arguments: dict[str, Any] = Field(repr=False)
    variables: Variables
    as_agent: bool = Field(False, description="Over REST, a read-only server applies to it too.")
    idempotency_key: str | None = Field(None, repr=False)


class FormRevision(Message):
    """Identifies the definition of the form that a held call launches."""

    revision: str


class HeldArguments(Message):
    """The arguments of a held call, which may contain a form's passwords."""

    arguments: dict[str, Any] = Field(repr=False)
    is_form_tool: bool = False
    job_run: str | None = Field(None, description="The run of the job that made the call.")


LIST_FORM_TOOLS = Subject("forms", "list_tools", ListFormToolsRequest, FormTools)
CALL_FORM_TOOL = Subject("forms", "call_tool", FormToolCall, ToolResult)
# The same tools for a browser, with files and wizards, and the operations behind `/api/v2`.
CALL_FORM_API = Subject("forms", "call_api", FormToolCall, ToolResult)
GET_FORM_REVISION = Subject("forms", "get_revision", FormToolCall, FormRevision)
# Replies with the masked arguments.
MASK_PASSWORDS = Subject("forms", "mask_passwords", HeldArguments, RawJson)
CALL_FROM_CATALOGUE = Subject(
    "forms", "call_from_catalogue", ToolCall, ToolResult, has_side_effects=True
)
