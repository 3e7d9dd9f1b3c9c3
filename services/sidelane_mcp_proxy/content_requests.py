"""Sends a resource, prompt or completion request to an upstream server."""

from collections.abc import Hashable

from pydantic_core import to_json

from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_mcp_proxy.client.mcp_client import McpClient
from sidelane_mcp_proxy.client.messages import Endpoint, Json, RequestOptions, UpstreamError
from sidelane_mcp_proxy.server_connection import ServerConnection
from sidelane_protocols.mcp import constants
from sidelane_protocols.mcp.content_methods import (
    NAME_PARAMS,
    OPTIONAL_METHODS,
    RESOURCE_NOT_FOUND,
    InvalidResultError,
    split_result,
)
from sidelane_tools.results import mask_result
from sidelane_validation.mcp.param_headers import encode_header_value


async def request_content(
    connection: ServerConnection, call: ToolCall, method: str, options: RequestOptions
) -> ToolResult:
    """Send `method` with `call.arguments` as its params, and return the masked result."""
    owner = call.caller.partition or object()
    result, masker = await connection.run_authenticated(
        connection.record.spec.compiled.headers,
        call.variables,
        lambda endpoint: _send_request(connection.client, endpoint, owner, method, call.arguments),
        options,
        caller=call.caller,
    )
    return await mask_result(result, masker)


async def _send_request(
    client: McpClient, endpoint: Endpoint, owner: Hashable, method: str, params: Json
) -> ToolResult:
    """Send `method`. A list or completion that the server does not implement is empty."""
    name_param = NAME_PARAMS.get(method)
    headers = (
        [(constants.NAME_HEADER, encode_header_value(params[name_param]))] if name_param else []
    )
    response = await client.send_request(endpoint, owner, method, params, headers)
    if response.error_code == constants.METHOD_NOT_FOUND and method in OPTIONAL_METHODS:
        return ToolResult(structured=b"{}")
    try:
        result = response.get_result()
    except UpstreamError as error:
        client_errors = constants.METHOD_NOT_FOUND, constants.INVALID_PARAMS, RESOURCE_NOT_FOUND
        if response.error_code in client_errors:
            error.code = "invalid_arguments"
        raise
    if result.get("resultType", "complete") != "complete":
        raise UpstreamError(f"requested more input for {method}, which Sidelane cannot provide.")
    try:
        blocks, fields = split_result(method, result)
    except InvalidResultError as error:
        raise UpstreamError(str(error)) from None
    # An empty string is a valid cursor, but servers of the handshake revisions end with one.
    if fields.get("nextCursor") == "" and client.revision != constants.STATELESS_REVISION:
        del fields["nextCursor"]
    return ToolResult(
        content=to_json(blocks, inf_nan_mode="null"),
        structured=to_json(fields, inf_nan_mode="null"),
    )
