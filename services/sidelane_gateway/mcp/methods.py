"""Handlers for the MCP methods of a tool server. Each returns its result as encoded JSON."""

from collections.abc import Iterable
from typing import Any, Protocol

from pydantic_core import from_json, to_json

from sidelane_contracts.calls import ToolResult
from sidelane_core.errors import ServiceError
from sidelane_gateway.mcp.method_table import McpExtension, Method, MethodTable
from sidelane_gateway.mcp.requests import McpCall, McpRequest, RpcError, parse_call
from sidelane_gateway.mcp.session_ids import create_session_id
from sidelane_gateway.mcp.tool_list import ToolList
from sidelane_protocols.mcp import constants
from sidelane_protocols.mcp.content import ALL_BLOCK_TYPES_REVISION, downgrade_content
from sidelane_protocols.mcp.tasks import MISSING_CAPABILITY
from sidelane_runtime.process_pool import offload_if_large
from sidelane_runtime.telemetry.tracing import set_span_attributes

_COMPLETE_RESULT_FIELDS = b'"resultType":"complete","_meta":%b,' % to_json(
    {constants.SERVER_INFO_KEY: constants.IMPLEMENTATION}
)
# A tool list differs per key, and an edit must take effect within seconds.
_NO_CACHE_FIELDS = b'"cacheScope":"private","ttlMs":0,'


class ToolServer(Protocol):
    """The tools that one request's key sees at one endpoint."""

    @property
    def instructions(self) -> str: ...

    async def list_tools(self) -> ToolList: ...

    async def call_tool(self, call: McpCall) -> ToolResult:
        """May raise `UnknownToolError`. A `ServiceError` reaches the model as a failed call."""
        ...


def build_method_table(extensions: Iterable[McpExtension]) -> MethodTable:
    """Build the table of the methods that every tool server has, plus those of `extensions`."""

    def describe_server(request: McpRequest[ToolServer]) -> dict[str, Any]:
        instructions = request.server.instructions
        description = {"capabilities": table.get_capabilities(request)}
        return description | ({"instructions": instructions} if instructions else {})

    async def handle_discover(request: McpRequest[ToolServer]) -> bytes:
        result = {"supportedVersions": constants.REVISIONS} | describe_server(request)
        return encode_result(request, result, is_cacheable_method=True)

    async def handle_initialize(request: McpRequest[ToolServer]) -> bytes:
        revision = request.params.get("protocolVersion")
        if revision not in constants.HANDSHAKE_REVISIONS:
            revision = constants.HANDSHAKE_REVISIONS[0]
        session_id = create_session_id(request.params.get("capabilities"))
        request.response.headers = [(constants.SESSION_HEADER.encode(), session_id.encode())]
        result = {"protocolVersion": revision, "serverInfo": constants.IMPLEMENTATION}
        return to_json(result | describe_server(request))

    methods = {
        "tools/call": Method(_handle_tool_call),
        "tools/list": Method(_handle_tool_list),
        "server/discover": Method(handle_discover, revisions=(constants.STATELESS_REVISION,)),
        "initialize": Method(handle_initialize, revisions=constants.HANDSHAKE_REVISIONS),
        "ping": Method(_handle_ping, revisions=constants.HANDSHAKE_REVISIONS),
    }
    table = MethodTable([McpExtension(methods, lambda _: {"tools": {}}), *extensions])
    return table


def encode_result(
    request: McpRequest[Any], result: dict[str, Any], *, is_cacheable_method: bool = False
) -> bytes:
    """Encode `result` as a complete result in the revision of `request`.

    `is_cacheable_method` adds the cache fields that lists and `resources/read` require.
    """
    if request.is_stateless:
        meta = result.get("_meta", {}) | {constants.SERVER_INFO_KEY: constants.IMPLEMENTATION}
        result = result | {"resultType": "complete", "_meta": meta}
        if is_cacheable_method:
            result |= {"cacheScope": "private", "ttlMs": 0}
    return to_json(result, inf_nan_mode="null")


async def _handle_ping(_: McpRequest[ToolServer]) -> bytes:
    return b"{}"


async def _handle_tool_call(request: McpRequest[ToolServer]) -> bytes:
    revision = request.revision
    set_span_attributes({"mcp.method.name": request.method, "mcp.protocol.version": revision})
    call = parse_call(request.params, request.headers, revision)
    result = await _call_tool(request.server, call)
    if result.error == "missing_capability" and request.is_stateless:
        _check_client_capabilities(request, result)
    return await encode_tool_result(result, revision)


def _check_client_capabilities(request: McpRequest[ToolServer], failure: ToolResult) -> None:
    """Raise the upstream server's error, unless the client declared what `failure` requires."""
    data = failure.get_value()
    required = data.get("requiredCapabilities") if isinstance(data, dict) else None
    if isinstance(required, dict) and required.keys() - request.client_capabilities.keys():
        raise RpcError(MISSING_CAPABILITY, failure.get_text(), 400, data)


async def _handle_tool_list(request: McpRequest[ToolServer]) -> bytes:
    cursor = request.params.get("cursor")
    # Clients of the handshake revisions may send an empty cursor for the first page.
    if cursor is not None and (request.is_stateless or cursor != ""):
        raise RpcError(constants.INVALID_PARAMS, "The list has one page, and takes no cursor.")
    tools = await request.server.list_tools()
    if request.is_stateless:
        return b'{%b%b"tools":%b}' % (
            _COMPLETE_RESULT_FIELDS,
            _NO_CACHE_FIELDS,
            tools.stateless_json,
        )
    return b'{"tools":%b}' % tools.handshake_json


async def _call_tool(server: ToolServer, call: McpCall) -> ToolResult:
    try:
        return await server.call_tool(call)
    except ServiceError as error:
        # `connection_requests` converts the latter to an elicitation or to a tool error.
        if error.is_retryable or error.code == "connection_required":
            raise
        return ToolResult.from_text(error.summary, error.code)


async def encode_tool_result(result: ToolResult, revision: str) -> bytes:
    content, structured = result.get_model_content(), result.structured or b""
    is_stateless = revision == constants.STATELESS_REVISION
    if revision < ALL_BLOCK_TYPES_REVISION:
        content = await offload_if_large(len(content), downgrade_content, content, revision)
    # Handshake revisions require an object here. `content` has the same value as text.
    if not is_stateless and not structured.lstrip().startswith(b"{"):
        structured = b""
    leading_fields = _COMPLETE_RESULT_FIELDS if is_stateless else b""
    if result.meta:
        fields = from_json(b"{%b}" % leading_fields.rstrip(b","))
        fields["_meta"] = result.meta | fields.get("_meta", {})
        leading_fields = to_json(fields, inf_nan_mode="null")[1:-1] + b","
    return b'{%b"content":%b%b%b,"isError":%b}' % (
        leading_fields,
        content,
        b',"structuredContent":' if structured else b"",
        structured,
        b"true" if result.is_error else b"false",
    )
