"""The assistant's tools. They read and resolve; none launches, plans, schedules or stores."""

import asyncio
from collections.abc import Awaitable, Callable

from pydantic_core import to_json

from sidelane_contracts.assistant import Proposal
from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolResult
from sidelane_contracts.forms import (
    FORM_TIMEOUT_SECONDS,
    FormToolCall,
    FormTools,
    ListFormToolsRequest,
)
from sidelane_core.errors import ServiceError
from sidelane_core.parsing import parse_json_object
from sidelane_core.sensitive_values import Variables
from sidelane_forms.assistant.sensitive_fields import SensitiveFields
from sidelane_forms.js_values import JsonObject

# The handlers of `LIST_FORM_TOOLS` and `CALL_FORM_TOOL`, which apply the caller's policy and roles.
ListFormTools = Callable[[ListFormToolsRequest], Awaitable[FormTools]]
CallFormTool = Callable[[FormToolCall], Awaitable[ToolResult]]

_READ_ONLY_TOOLS = (
    "list_forms",
    "get_form",
    "resolve_field",
    "get_job",
    "list_stored_jobs",
    "get_stored_job",
)
_PROPOSAL_TOOL = "show_for_approval"
_PROPOSAL_ARGUMENTS = ("form", "values", "storedJob")
_PROPOSAL_DESCRIPTION = (
    "Show the person the filled form, with its payload and a button that they can press. Call it "
    "once nothing is missing but passwords and files, which they give on the page. It runs nothing."
)


class AssistantTools:
    def __init__(self, list_tools: ListFormTools, call_tool: CallFormTool, caller: Caller) -> None:
        self._list_tools = list_tools
        self._call_tool = call_tool
        self._caller = caller
        self.proposal: Proposal | None = None

    async def list_definitions(self) -> list[JsonObject]:
        tool_list = await self._list_tools(ListFormToolsRequest(caller=self._caller))
        tools = {tool["name"]: tool for tool in tool_list.tools if tool["name"] in _READ_ONLY_TOOLS}
        if "resolve_field" not in tools:
            raise ServiceError("forbidden", "This key may not fill in forms.")
        schema = tools["resolve_field"]["inputSchema"]
        properties = {name: schema["properties"][name] for name in _PROPOSAL_ARGUMENTS}
        proposal_tool = {
            "description": _PROPOSAL_DESCRIPTION,
            "inputSchema": schema | {"properties": properties},
        }
        return [
            {
                "type": "function",
                "name": name,
                "description": tool["description"],
                "parameters": tool["inputSchema"],
                "strict": False,
            }
            for name, tool in (tools | {_PROPOSAL_TOOL: proposal_tool}).items()
        ]

    async def execute_call(self, tool: str, arguments: str) -> str:
        try:
            result = await self._dispatch_call(tool, parse_json_object(arguments.encode()))
        except ServiceError as error:
            if error.status >= 500:
                raise
            result = {"error": error.summary}
        return to_json(result).decode()

    async def _get_chat_form(self, name: object) -> JsonObject:
        form = await self._call_form_tool("get_form", {"name": name})
        if not form.get("enableForChat"):
            raise ServiceError("forbidden", "This form is not enabled for chat.")
        return form

    async def _dispatch_call(self, tool: str, arguments: JsonObject) -> JsonObject:
        if tool == "get_form":
            return await self._get_chat_form(arguments.get("name"))
        if tool in ("resolve_field", _PROPOSAL_TOOL):
            sensitive_fields = SensitiveFields(await self._get_chat_form(arguments.get("form")))
            subform = str(arguments.get("subform"))
            arguments["values"] = sensitive_fields.remove_values(
                arguments.get("values") or {}, subform
            )
            if tool == _PROPOSAL_TOOL:
                return await self._create_proposal(arguments, sensitive_fields.list_names())
            return await self._call_form_tool(tool, arguments)
        if tool == "list_forms":
            return {"forms": await self._list_chat_forms()}
        if tool not in _READ_ONLY_TOOLS:
            raise ServiceError("not_found", "There is no such tool. Only the person can launch.")
        return await self._restrict_to_chat_forms(await self._call_form_tool(tool, arguments))

    async def _create_proposal(
        self, arguments: JsonObject, sensitive_names: list[str]
    ) -> JsonObject:
        proposal_arguments = {name: arguments.get(name) for name in _PROPOSAL_ARGUMENTS}
        report = await self._call_form_tool(
            "resolve_field", proposal_arguments | {"maxOptions": 20}
        )
        if not {*report["missing"], *report["invalid"]} <= set(sensitive_names):
            return {"error": "The form is not complete, so nothing was shown.", **report}
        self.proposal = Proposal(**proposal_arguments, privateFields=sensitive_names)
        return {"shown": True, "launched": False, "toFillInOnThePage": sensitive_names}

    async def _list_chat_forms(self) -> list[JsonObject]:
        forms = (await self._call_form_tool("list_forms", {}))["forms"]
        return [form for form in forms if form["enableForChat"]]

    async def _restrict_to_chat_forms(self, result: JsonObject) -> JsonObject:
        """Exclude from `result` the jobs and stored jobs of forms that are not enabled for chat."""
        names = {form["name"] for form in await self._list_chat_forms()}
        if "storedJobs" in result:
            return {"storedJobs": [job for job in result["storedJobs"] if job["form"] in names]}
        if result["form"] not in names:
            raise ServiceError("forbidden", "That belongs to a form that is not enabled for chat.")
        return result

    async def _call_form_tool(self, tool: str, arguments: JsonObject) -> JsonObject:
        call = FormToolCall(
            caller=self._caller, tool=tool, arguments=arguments, variables=Variables()
        )
        try:
            async with asyncio.timeout(FORM_TIMEOUT_SECONDS):
                result = await self._call_tool(call)
        except TimeoutError:
            raise ServiceError(
                "timeout", f"{tool} did not finish in {FORM_TIMEOUT_SECONDS} s."
            ) from None
        if result.is_error:
            # `execute_call` returns the message to the model.
            raise ServiceError("invalid_request", result.get_text())
        value: JsonObject = result.get_value()
        return value
