"""The two operations on an upstream server: `tools/list` and `tools/call`."""

import asyncio
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_core import to_json

from sidelane_contracts.calls import ToolResult
from sidelane_mcp_proxy.client import tasks
from sidelane_mcp_proxy.client.accepted_calls import map_errors_after_accept
from sidelane_mcp_proxy.client.mcp_client import McpClient
from sidelane_mcp_proxy.client.messages import Endpoint, Json, McpResponse, UpstreamError
from sidelane_protocols.mcp import constants
from sidelane_protocols.mcp.apps import is_app_tool
from sidelane_protocols.mcp.content_methods import extract_meta
from sidelane_protocols.mcp.tasks import MISSING_CAPABILITY
from sidelane_validation.mcp.param_headers import encode_header_value
from sidelane_validation.mcp.server import UpstreamTool

# A list is stored as one document, and MongoDB limits a document to 16 MiB.
_MAX_LIST_BYTES = 8 * 2**20
_MAX_TOOLS = 20_000
_MAX_PAGES = 1000
_MAX_INSTRUCTIONS_CHARS = 2**18
_MAX_ROUNDS = 10
# The statuses with which an HTTP+SSE server rejects a POST to its stream's URL.
_LEGACY_SSE_STATUSES = (400, 404, 405)
_LEGACY_SSE_MESSAGE = (
    "uses the deprecated HTTP+SSE transport at this URL. Register its streamable HTTP URL, "
    'or add it to the file in SIDELANE_MCP_CONFIG with "type": "sse".'
)
_REPEATED_CURSOR_WARNING = (
    "The server repeated a tools/list cursor and its page, so the list may be incomplete."
)


class ToolListing(NamedTuple):
    definitions: list[Any]
    warnings: list[str]
    instructions: str = ""
    capabilities: object = None


class StaleToolListError(UpstreamError):
    """The server rejected the call because the tool's `x-mcp-header` annotations have changed."""


async def list_tools(client: McpClient, endpoint: Endpoint) -> ToolListing:
    """Fetch all pages of `tools/list` from `endpoint`, unvalidated, in a dedicated session."""
    if not endpoint.options.capabilities:  # A read with capabilities follows one without.
        # The server may have been upgraded, or the last revision probe may have failed transiently.
        client.reset_revision()
    session_owner = object()
    description: Json = {}
    endpoint = replace(endpoint, on_server_description=description.update)
    try:
        listing = await _fetch_tool_pages(client, endpoint, session_owner)
    except UpstreamError as error:
        if error.status in _LEGACY_SSE_STATUSES and await client.is_legacy_sse_endpoint(endpoint):
            raise UpstreamError(_LEGACY_SSE_MESSAGE) from None
        raise
    finally:
        client.end_session(endpoint, session_owner)
    listing = listing._replace(capabilities=description.get("capabilities"))
    if not isinstance(instructions := description.get("instructions"), str):
        return listing
    if len(instructions) > _MAX_INSTRUCTIONS_CHARS:
        warning = f"The instructions exceed {_MAX_INSTRUCTIONS_CHARS} characters, and are omitted."
        return listing._replace(warnings=[*listing.warnings, warning])
    return listing._replace(instructions=instructions)


async def _fetch_tool_pages(
    client: McpClient, endpoint: Endpoint, session_owner: Hashable
) -> ToolListing:
    tools: list[Any] = []
    params: Json = {}
    total_bytes = 0
    seen_cursors: set[bytes] = set()
    seen_names: set[bytes] = set()
    for _ in range(_MAX_PAGES):
        response = await client.send_request(endpoint, session_owner, "tools/list", params)
        # A server may have only resources or prompts.
        if response.error_code == constants.METHOD_NOT_FOUND and not params:
            return ToolListing([], ["The server does not implement tools/list."])
        result = response.get_result()
        page, cursor = result.get("tools"), result.get("nextCursor")
        if not isinstance(page, list):
            raise UpstreamError("responded to tools/list without a list of tools.")
        total_bytes += len(to_json(page))
        if total_bytes > _MAX_LIST_BYTES:
            raise UpstreamError(f"has a tool list over the limit of {_MAX_LIST_BYTES >> 20} MiB.")
        encoded_cursor = to_json(cursor)
        # A server that keeps the offset in its session may reuse one cursor for different pages.
        if encoded_cursor in seen_cursors:
            page = [tool for tool in page if _encode_name(tool) not in seen_names]
            if not page and not tools:
                raise UpstreamError("responded to tools/list with the same page again.")
            if not page:
                return ToolListing(tools, [_REPEATED_CURSOR_WARNING])
        seen_cursors.add(encoded_cursor)
        seen_names.update(map(_encode_name, page))
        tools += page
        if len(tools) > _MAX_TOOLS:
            raise UpstreamError(f"lists more than the limit of {_MAX_TOOLS} tools.")
        # An empty string is a valid cursor, but servers of the handshake revisions end with one.
        if not cursor and (cursor != "" or client.revision != constants.STATELESS_REVISION):
            return ToolListing(tools, [])
        params = {"cursor": cursor}
    raise UpstreamError(f"has a tool list of more than {_MAX_PAGES} pages.")


def _encode_name(definition: Any) -> bytes:
    """Return a hashable key for `definition`, even if it is malformed."""
    return to_json(definition.get("name") if isinstance(definition, dict) else definition)


async def call_tool(
    client: McpClient, endpoint: Endpoint, owner: Hashable, tool: UpstreamTool, arguments: Json
) -> ToolResult:
    call_params = endpoint.options.call_params
    if call_params and (task_id := tasks.find_waiting_task_id(call_params)):
        return _get_tool_result(tool, await tasks.resume_task(client, endpoint, owner, task_id))
    routing_headers = [(constants.NAME_HEADER, encode_header_value(tool.upstream_name))]
    for param_header in tool.param_headers:
        if (text := param_header.get_value(arguments)) is not None:
            routing_headers.append((param_header.header, encode_header_value(text)))
    params: Json = {"name": tool.upstream_name, "arguments": arguments}
    if tool.requires_task:
        params["task"] = {}
    for round_number in range(_MAX_ROUNDS):
        with map_errors_after_accept(is_accepted=round_number > 0):
            response = await client.send_request(
                endpoint, owner, "tools/call", params, routing_headers
            )
            # Declared only on demand, since polling is slower than a plain call.
            if tasks.requires_tasks_extension(response):
                endpoint = tasks.declare_tasks_extension(endpoint)
                response = await client.send_request(
                    endpoint, owner, "tools/call", params, routing_headers
                )
            if response.error_code == constants.HEADER_MISMATCH and not round_number:
                raise StaleToolListError("rejected the headers that its tool list requires.")
            if response.error_code == MISSING_CAPABILITY:
                return _build_capability_failure(response.message["error"])
            if response.error_code == constants.URL_ELICITATION_REQUIRED:
                return _build_elicitation_failure(response)
            result = await tasks.resolve_task(client, endpoint, owner, response.get_result())
        if result.get("resultType", "complete") == "complete":
            return _get_tool_result(tool, result)
        if result.get("inputRequests") or "requestState" not in result:
            raise UpstreamError("requested more input, which Sidelane cannot provide.")
        # `requestState` without `inputRequests` means that the call must be repeated with it.
        params["requestState"] = result["requestState"]
        await asyncio.sleep(0.05 * round_number)
    raise UpstreamError(f"had no result after {_MAX_ROUNDS} rounds.")


def _get_tool_result(tool: UpstreamTool, result: Json) -> ToolResult:
    content: ToolResult = result["content"]
    meta = extract_meta(result) if is_app_tool(tool.listing) else None
    return content.model_copy(update={"meta": meta}) if meta else content


def _build_capability_failure(error: Json) -> ToolResult:
    """Build a failed result whose structured content is the `data` of `error`."""
    text = f"The MCP server requires an undeclared client capability: {error.get('message')}"
    data = to_json(error.get("data"), inf_nan_mode="null")
    return ToolResult.from_text(text, "missing_capability", data)


def _build_elicitation_failure(response: McpResponse) -> ToolResult:
    """Build a failed result that has the URLs of `response` as text and as structured content."""
    data = to_json({"elicitations": response.list_required_elicitations()}, inf_nan_mode="null")
    return ToolResult.from_text(response.build_error().message, "url_elicitation_required", data)
