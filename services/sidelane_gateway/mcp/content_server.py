"""Serves the resources, prompts, completions and instructions of a toolset's `servers`."""

import asyncio
from collections.abc import Iterator, Mapping
from functools import partial

from pydantic_core import from_json

from sidelane_contracts.calls import ToolResult
from sidelane_core.errors import ServiceError
from sidelane_core.masking import MASK
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.identity import Identity
from sidelane_gateway.mcp.content_links import expose_blocks
from sidelane_gateway.mcp.content_requests import decode_cursor, encode_cursor, route_request
from sidelane_gateway.mcp.requests import RpcError
from sidelane_protocols.mcp import constants
from sidelane_protocols.mcp.content_methods import (
    LIST_METHODS,
    READ_RESOURCE,
    RESOURCE_NOT_FOUND,
    Json,
    join_result,
)
from sidelane_protocols.mcp.namespace import ServerNamespace
from sidelane_protocols.mcp.skills import (
    DIRECTORY_READ_OPTION,
    GET_SKILL,
    LIST_SKILLS,
    READ_DIRECTORY,
    map_skill_uris,
)
from sidelane_runtime.records import Record
from sidelane_tools.mcp_methods import build_method_tool, format_method_name
from sidelane_validation.mcp.server import McpServer, McpToolList
from sidelane_validation.toolset import Toolset

SERVER_ERRORS_KEY = "artific/server_errors"
_MAX_ERROR_CHARS = 4000


class ContentServer:
    """Serves one request. Nothing is cached, since any response may depend on the variables."""

    def __init__(self, gateway: Gateway, identity: Identity, toolset: Record[Toolset]) -> None:
        self._gateway = gateway
        self._identity = identity
        self._org = toolset.org
        self._namespace = ServerNamespace(toolset.spec.servers)

    def list_instructions(self) -> list[str]:
        """Return the instructions of each server that the key may use."""
        return [
            tool_list.instructions
            for name, tool_list in self._iter_tool_lists()
            if any(self._is_permitted(name, member) for member in (*LIST_METHODS, *tool_list.tools))
        ]

    def get_skills_capability(self) -> Json | None:
        """Return the options that all servers with skills share, or None if there are none."""
        options = [
            tool_list.skills[DIRECTORY_READ_OPTION]
            for _, tool_list in self._iter_tool_lists()
            if tool_list.skills
        ]
        return {DIRECTORY_READ_OPTION: all(options)} if options else None

    def _iter_tool_lists(self) -> Iterator[tuple[str, McpToolList]]:
        registry = self._gateway.runtime.registry
        for name in self._namespace.servers:
            server = registry.get_by_name(McpServer, self._org, name)
            if server and (tool_list := registry.get_by_name(McpToolList, self._org, server.id)):
                yield name, tool_list.spec

    async def handle_request(
        self, method: str, params: Json, raw_variables: object, revision: str
    ) -> Json:
        if method in LIST_METHODS:
            return await self._list_items(method, params.get("cursor"), raw_variables, revision)
        request = route_request(self._namespace, method, params)
        # A server that the key's policy excludes appears not to exist.
        if request is None or not self._is_permitted(request.server, method):
            message = "This toolset has no such resource or prompt."
            rejection = ServiceError("forbidden" if request else "not_found", message)
            self._record_rejection(request and request.server, method, rejection)
            raise _make_lookup_error(method, params, revision, message)
        result = await self._call_server(request.server, method, request.params, raw_variables)
        if result.error == "invalid_arguments":
            raise _make_lookup_error(method, params, revision, _get_error_message(result))
        if result.is_error:
            raise RpcError(constants.INTERNAL_ERROR, _get_error_message(result))
        blocks = result.parse_blocks()
        if method == GET_SKILL:
            return {"skill": self._expose_items(request.server, LIST_SKILLS, blocks)[0]}
        if method == READ_DIRECTORY:
            cursor = _get_next_cursor(request.server, method, result)
            entries = self._expose_items(request.server, "resources/list", blocks)
            return {"resources": entries} | ({} if cursor is None else {"nextCursor": cursor})
        expose_blocks(blocks, self._namespace, request.server)
        return join_result(method, blocks, result.get_value(), revision)

    async def _list_items(
        self, method: str, cursor: object, raw_variables: object, revision: str
    ) -> Json:
        """Return the next page of every server that has one, requested concurrently."""
        # Clients of the handshake revisions may send an empty cursor for the first page.
        is_first_page = cursor is None or (
            cursor == "" and revision != constants.STATELESS_REVISION
        )
        cursors: Mapping[str, str | None] = (
            dict.fromkeys(self._namespace.servers) if is_first_page else decode_cursor(cursor)
        )
        servers = [
            server
            for server in self._namespace.servers
            if server in cursors and self._is_permitted(server, method)
        ]
        pages = await asyncio.gather(
            *(self._fetch_page(name, method, cursors[name], raw_variables) for name in servers),
            return_exceptions=True,
        )
        items: list[Json] = []
        next_cursors: dict[str, str] = {}
        errors: dict[str, RpcError | ServiceError] = {}
        for server, page in zip(servers, pages, strict=True):
            if isinstance(page, RpcError | ServiceError):
                errors[server] = page
            elif isinstance(page, BaseException):
                raise page
            else:
                items += page[0]
                if page[1] is not None:
                    next_cursors[server] = page[1]
        if errors and len(errors) == len(servers):
            raise errors[servers[0]]
        result: Json = {LIST_METHODS[method].items_field: items}
        if next_cursors:
            result["nextCursor"] = encode_cursor(next_cursors)
        if errors:
            messages = {
                server: error.summary if isinstance(error, ServiceError) else str(error)
                for server, error in errors.items()
            }
            result["_meta"] = {SERVER_ERRORS_KEY: messages}
        return result

    async def _fetch_page(
        self, server: str, method: str, cursor: str | None, raw_variables: object
    ) -> tuple[list[Json], str | None]:
        """Return the items of one page of `server`, and its next cursor."""
        params = {} if cursor is None else {"cursor": cursor}
        result = await self._call_server(server, method, params, raw_variables)
        if result.is_error:
            is_invalid = result.error == "invalid_arguments"
            code = constants.INVALID_PARAMS if is_invalid else constants.INTERNAL_ERROR
            raise RpcError(code, _get_error_message(result))
        next_cursor = _get_next_cursor(server, method, result)
        return self._expose_items(server, method, from_json(result.content)), next_cursor

    def _expose_items(self, server: str, list_method: str, items: list[Json]) -> list[Json]:
        namespace, field = self._namespace, LIST_METHODS[list_method].identifier_field
        if list_method == LIST_SKILLS:
            return [map_skill_uris(item, partial(namespace.expose_uri, server)) for item in items]
        expose = namespace.expose_prompt_name if field == "name" else namespace.expose_uri
        return [item | {field: expose(server, item[field])} for item in items]

    async def _call_server(
        self, server: str, method: str, params: Json, raw_variables: object
    ) -> ToolResult:
        """Send `method` through the pipeline. Raise `RpcError` for a permanent rejection."""
        gateway, identity = self._gateway, self._identity
        try:
            try:
                variables = await gateway.resolve_variables(identity, raw_variables)
            except ServiceError as error:
                self._record_rejection(server, method, error)
                raise
            while True:
                record = await self._get_server(server)
                tool = build_method_tool(record, method)
                try:
                    return await gateway.tools.invoke_tool(
                        identity.caller, tool, params, variables, direct=True
                    )
                except ServiceError as error:
                    # After an edit of the server, the pipeline looks for `tool` in the catalog.
                    if error.code != "not_found" or await self._get_server(server) is record:
                        raise
        except ServiceError as error:
            if error.is_retryable:
                raise
            code = constants.INTERNAL_ERROR if error.status >= 500 else constants.INVALID_PARAMS
            raise RpcError(code, error.summary) from None

    async def _get_server(self, name: str) -> Record[McpServer]:
        registry = self._gateway.runtime.registry
        registry.require_fresh()
        if server := await registry.find_record(McpServer, self._org, name):
            return server
        raise ServiceError("not_found", f"There is no MCP server named {name}.")

    def _record_rejection(self, server: str | None, method: str, error: ServiceError) -> None:
        record = server and self._gateway.runtime.registry.get_by_name(McpServer, self._org, server)
        tool = build_method_tool(record, method) if record else method
        self._gateway.tools.record_rejection(self._identity.caller, tool, error)

    def _is_permitted(self, server: str, method: str) -> bool:
        return self._identity.caller.can_call_tool(format_method_name(server, method))


def _get_next_cursor(server: str, method: str, result: ToolResult) -> str | None:
    next_cursor: str | None = result.get_value().get("nextCursor")
    if next_cursor and MASK in next_cursor:
        message = f"The MCP server {server} returned a {method} cursor that contains a secret."
        raise RpcError(constants.INTERNAL_ERROR, message)
    return next_cursor


def _get_error_message(result: ToolResult) -> str:
    return result.get_text()[:_MAX_ERROR_CHARS]


def _make_lookup_error(method: str, params: Json, revision: str, message: str) -> RpcError:
    if method != READ_RESOURCE:
        return RpcError(constants.INVALID_PARAMS, message)
    is_stateless = revision == constants.STATELESS_REVISION
    code = constants.INVALID_PARAMS if is_stateless else RESOURCE_NOT_FOUND
    return RpcError(code, message, data={"uri": params["uri"]})
