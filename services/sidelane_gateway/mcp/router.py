"""Rewrites a call of `core__call_tool` as a call of the member that it names.

Tasks, elicitation and approvals then handle it like a direct call.
"""

from dataclasses import replace

from sidelane_contracts.calls import ToolResult
from sidelane_core.errors import ServiceError
from sidelane_gateway.mcp.method_table import Handler, McpExtension, apply_if
from sidelane_gateway.mcp.methods import encode_tool_result
from sidelane_gateway.mcp.requests import McpCall, McpRequest, UnknownToolError, parse_call
from sidelane_gateway.mcp.toolsets import ToolsetServer
from sidelane_protocols.mcp import constants
from sidelane_protocols.mcp.apps import is_app_only
from sidelane_runtime.argument_validation import validate_arguments
from sidelane_tools.tool_search import CALL_PARAMETERS
from sidelane_validation.agent import CALL_TOOL, SEARCH_TOOLS
from sidelane_validation.mcp.param_headers import encode_header_value, find_param_headers

type _Request = McpRequest[ToolsetServer]


def _is_router_call(request: _Request) -> bool:
    return request.params.get("name") == CALL_TOOL and request.server.record.spec.router


async def _route_call(call_tool: Handler, request: _Request) -> bytes:
    try:
        member_request = await _build_member_request(request)
    except UnknownToolError:
        message = f"There is no such tool. {SEARCH_TOOLS} finds the names."
        failure = ToolResult.from_text(message, "not_found")
    except ServiceError as error:
        if error.is_retryable:
            raise
        failure = ToolResult.from_text(error.summary, error.code)
    else:
        return await call_tool(member_request)
    return await encode_tool_result(failure, request.revision)


async def _build_member_request(request: _Request) -> _Request:
    call = parse_call(request.params, request.headers, request.revision)
    org = request.identity.caller.org
    await validate_arguments(org, CALL_PARAMETERS, CALL_TOOL, call.arguments)
    name, arguments = call.arguments["tool"], call.arguments.get("arguments", {})
    tool = await request.server.resolve_member(McpCall(name, arguments, call.meta, None))
    # The client cannot hide such a tool from its model behind the router.
    if is_app_only(tool.listing):
        raise UnknownToolError
    # The client's routing headers describe the outer call, and have been checked against it.
    values = {constants.NAME_HEADER: name} | {
        header.header: header.get_value(arguments)
        for header in find_param_headers(tool.parameters.schema)
    }
    headers = {
        header.encode(): encode_header_value(value).encode()
        for header, value in values.items()
        if value is not None
    }
    params = request.params | {"name": name, "arguments": arguments}
    return replace(request, params=params, headers={**request.headers, **headers})


EXTENSION = McpExtension(middleware={"tools/call": apply_if(_is_router_call, _route_call)})
