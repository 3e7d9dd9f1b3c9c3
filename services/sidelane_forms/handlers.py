"""Bus handlers for requests from the gateway, the scheduler and callers of catalogue tools."""

from functools import partial

from pydantic_core import to_json

from sidelane_contracts import forms as contract
from sidelane_contracts.assistant import RUN_ASSISTANT
from sidelane_contracts.base import Empty, RawJson
from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_contracts.forms import TOOL_PREFIX
from sidelane_contracts.jobs import CHECK_SCHEDULED_FORM, STORE_UPLOAD, ScheduledFormCheck, Upload
from sidelane_contracts.sign_in import AUTHORIZE_LOGIN, LoginRequest
from sidelane_core.errors import make_validation_error
from sidelane_core.sensitive_values import Variables
from sidelane_forms.assistant.loop import run_assistant
from sidelane_forms.catalog_registration import register_form_tools
from sidelane_forms.context import FormsService
from sidelane_forms.errors import FormError
from sidelane_forms.held_calls import mask_held_arguments
from sidelane_forms.held_launches import compute_call_revision
from sidelane_forms.jobs.scheduled_launch import validate_scheduled_form
from sidelane_forms.tool_calls import call_form_tool
from sidelane_forms.tool_registry import FormToolRegistry
from sidelane_forms.tools.table import API_TOOLS, MCP_TOOLS


async def register_handlers(forms: FormsService) -> None:
    bus = forms.runtime.bus
    mcp_registry, rest_registry = (
        FormToolRegistry(forms, MCP_TOOLS),
        FormToolRegistry(forms, API_TOOLS, over_rest=True),
    )

    async def list_tools(request: contract.ListFormToolsRequest) -> contract.FormTools:
        available_tools = await mcp_registry.list_available_tools(
            request.caller, as_agent=request.as_agent
        )
        allowed_tools = [
            tool
            for tool in available_tools
            if request.caller.can_call_tool(TOOL_PREFIX + tool.name)
        ]
        return contract.FormTools(tools=[tool.definition for tool in allowed_tools])

    async def call_from_catalogue(call: ToolCall) -> ToolResult:
        tool = mcp_registry.tools[call.tool.removeprefix(TOOL_PREFIX)]
        return await mcp_registry.call_tool(tool, call)

    async def get_form_revision(call: contract.FormToolCall) -> contract.FormRevision:
        tool = mcp_registry.tools[call.tool]
        return contract.FormRevision(revision=await compute_call_revision(forms, tool, call))

    async def store_upload(upload: Upload) -> RawJson:
        context = await forms.create_request_context(upload.caller, Variables())
        quota = forms.settings.upload_bytes_per_day
        return RawJson(
            data=to_json(
                await forms.uploads.store_upload(context.account, context.user, upload, quota)
            )
        )

    async def check_schedule(request: ScheduledFormCheck) -> Empty:
        try:
            context = await forms.create_request_context(request.caller, request.variables)
            await validate_scheduled_form(
                context, request.request, is_unchanged=request.is_unchanged
            )
        except FormError as error:
            if error.code == "forbidden":
                raise
            raise make_validation_error("form", error.message) from None
        return Empty()

    async def authorize_login(request: LoginRequest) -> Empty:
        await forms.create_request_context(request.caller, Variables())
        return Empty()

    await register_form_tools(forms, mcp_registry)
    await bus.register_handler(contract.LIST_FORM_TOOLS, list_tools)
    await bus.register_handler(
        contract.CALL_FORM_TOOL, partial(call_form_tool, forms, mcp_registry)
    )
    await bus.register_handler(
        contract.CALL_FORM_API, partial(call_form_tool, forms, rest_registry, over_rest=True)
    )
    await bus.register_handler(contract.CALL_FROM_CATALOGUE, call_from_catalogue)
    await bus.register_handler(contract.GET_FORM_REVISION, get_form_revision)
    await bus.register_handler(contract.MASK_PASSWORDS, partial(mask_held_arguments, forms))
    await bus.register_handler(AUTHORIZE_LOGIN, authorize_login)
    await bus.register_handler(
        RUN_ASSISTANT,
        partial(run_assistant, bus, list_tools, partial(call_form_tool, forms, mcp_registry)),
    )
    await bus.register_handler(STORE_UPLOAD, store_upload)
    await bus.register_handler(CHECK_SCHEDULED_FORM, check_schedule)
