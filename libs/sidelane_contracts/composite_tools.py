"""Scripts and workflows."""

from typing import Any

from pydantic import Field

from sidelane_contracts.base import Empty, Message, Subject
from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_contracts.runs import RunKind
from sidelane_contracts.stored import StoredMessage
from sidelane_core.sensitive_values import Secret


class ScriptSource(Message):
    org: str
    source: str = Field(repr=False)


class WorkflowInput(StoredMessage):
    # A snapshot of the declaration, so that an edit does not affect a run in progress.
    declaration: str = Field(alias="declaration", repr=False)
    input: dict[str, Any] = Field(alias="input", repr=False)
    # The version of `declaration`, to which an approval is bound. 0 if it was not recorded.
    version: int = Field(0, alias="version")
    # Whether the tool call that started this run consumed an approval.
    is_approved: bool = Field(False, alias="is_approved")


class SubjectTokenRequest(Message):
    handle: Secret


class SubjectTokenReply(Message):
    # None if the workflow's call has returned.
    token: Secret | None


def build_subject_token_subject(replica: str) -> Subject[SubjectTokenRequest, SubjectTokenReply]:
    operation = f"subject_token_at.{replica}"
    return Subject("scheduler", operation, SubjectTokenRequest, SubjectTokenReply)


CHECK_SCRIPT = Subject("dispatch", "check_script", ScriptSource, Empty)
CALL_SCRIPT = Subject("dispatch", "call_script", ToolCall, ToolResult, has_side_effects=True)
CALL_WORKFLOW = Subject("scheduler", "call_workflow", ToolCall, ToolResult, has_side_effects=True)

WORKFLOW_RUN = RunKind("workflow", WorkflowInput, budget="calls")
# A workflow that was called as a tool. Its caller blocks and may itself be a workflow, so these
# runs never queue behind `WORKFLOW_RUN`.
WORKFLOW_CALL = RunKind("workflow_call", WorkflowInput)
