"""`/forms/mcp`. The gateway authenticates and relays; the forms service has roles and tools."""

from sidelane_contracts.calls import ToolResult
from sidelane_contracts.forms import (
    CALL_FORM_TOOL,
    FORM_TIMEOUT_SECONDS,
    LIST_FORM_TOOLS,
    FormToolCall,
    ListFormToolsRequest,
)
from sidelane_core.errors import ServiceError
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.context import HttpContext
from sidelane_gateway.identity import Identity
from sidelane_gateway.mcp import McpCall, ToolList, UnknownToolError, create_mcp_route
from sidelane_gateway.mcp.toolsets import get_raw_variables


class FormServer:
    instructions = (
        "Find a form with list_forms. Call resolve_field with the values so far, and again after "
        "each answer, until it is complete. Show the person modeledExtravars, and pass the "
        "payloadHash that they approved as expectedPayloadHash when you launch."
    )

    def __init__(self, gateway: Gateway, identity: Identity) -> None:
        self._gateway = gateway
        self._identity = identity

    async def list_tools(self) -> ToolList:
        request = ListFormToolsRequest(caller=self._identity.caller)
        return ToolList((await self._gateway.runtime.bus.request(LIST_FORM_TOOLS, request)).tools)

    async def call_tool(self, call: McpCall) -> ToolResult:
        raw_variables = get_raw_variables(call)
        request = FormToolCall(
            caller=self._identity.caller,
            tool=call.name,
            arguments=call.arguments,
            variables=await self._gateway.resolve_variables(self._identity, raw_variables),
        )
        try:
            return await self._gateway.runtime.bus.request(
                CALL_FORM_TOOL, request, FORM_TIMEOUT_SECONDS
            )
        except ServiceError as error:
            if error.code == "not_found":
                raise UnknownToolError from None
            raise


async def _open_form_server(context: HttpContext, identity: Identity) -> FormServer:
    identity.caller.require_scope("call")
    return FormServer(context.gateway, identity)


MCP_ROUTE = create_mcp_route(
    "/forms/mcp", _open_form_server, operation_id="serve_mcp_forms_mcp_post", tag="forms"
)
