"""`/toolsets`, each of which is an MCP server at `/toolsets/{name}/mcp`."""

from typing import Any

from sidelane_contracts.calls import ToolResult
from sidelane_core.cooperative import map_cooperatively
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_gateway.crud.collection import Collection, View
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.gateway import Gateway, merge_raw_variables
from sidelane_gateway.http.context import HttpContext
from sidelane_gateway.identity import Identity
from sidelane_gateway.mcp import McpCall, ToolList, UnknownToolError
from sidelane_gateway.mcp.content_links import expose_listing, expose_result
from sidelane_gateway.mcp.content_server import ContentServer
from sidelane_gateway.mcp.core_tools import (
    fetch_visible_members,
    find_core_tool,
    is_listed,
    list_core_definitions,
)
from sidelane_runtime.records import Record
from sidelane_tools.annotations import get_annotations
from sidelane_tools.catalog import CatalogSnapshot
from sidelane_tools.tool import Tool
from sidelane_tools.tool_selection import iter_variable_requirements
from sidelane_tools.toolsets import ToolsetExpansion, expand_toolset, find_toolset
from sidelane_validation.agent import Agent, Reference
from sidelane_validation.call_variables import build_variables_schema
from sidelane_validation.mcp.param_headers import find_param_headers
from sidelane_validation.mcp.server import McpServer
from sidelane_validation.toolset import Toolset

VARIABLES_KEY = "artific/tool_variables"


class Toolsets(Collection[Toolset]):
    async def validate_spec(
        self, context: CollectionContext, org: str, spec: Toolset, previous: Record[Toolset] | None
    ) -> None:
        # An existing member whose tool was deleted must not block other edits.
        previous_names = {member.name for member in previous.spec.members} if previous else set()
        await context.registry.sync()
        snapshot = context.catalog.get_snapshot(org)
        for index, member in enumerate(spec.members):
            if not (
                member.is_glob or member.name in previous_names or _may_exist(snapshot, member.name)
            ):
                raise make_validation_error(
                    "tools",
                    f"tools.{index} names no tool. GET /tools lists them.",
                    path=f"tools.{index}",
                )
        for index, server in enumerate(spec.servers):
            if not context.registry.get_by_name(McpServer, org, server):
                raise make_validation_error(
                    "servers",
                    f"servers.{index} names no MCP server. GET /mcp_servers lists them.",
                    path=f"servers.{index}",
                )

    def find_dependent_records(
        self, context: CollectionContext, record: Record[Toolset]
    ) -> list[Record[Any]]:
        references = {Reference(type="toolset", name=name) for name in (record.name, record.id)}
        agents = context.registry.list_records(Agent, record.org)
        return [agent for agent in agents if not references.isdisjoint(agent.spec.tools)]

    async def get_computed_fields(
        self, context: CollectionContext, record: Record[Toolset]
    ) -> View:
        expansion = expand_toolset(context.catalog, record)
        members = await map_cooperatively(expansion.snapshot.get_tool, expansion.names.values())
        tools = list(filter(None, members))
        schema = build_variables_schema(
            iter_variable_requirements(context.catalog, record.org, tools, lambda _: True)
        )
        return {
            "required_tool_variables": sorted(schema["required"]),
            "call_variables": schema,
            "mcp_path": f"/toolsets/{record.name}/mcp",
            "members": [{"name": name, "tool": tool} for name, tool in expansion.names.items()],
            "warnings": expansion.warnings,
        }


def _may_exist(snapshot: CatalogSnapshot, name: str) -> bool:
    """Return True if `name` exists, or belongs to an MCP server whose list may be loading."""
    if snapshot.get_tool(name):
        return True
    return any(
        server.spec.provides_tool(name)
        for server in snapshot.registry.list_records(McpServer, snapshot.org)
    )


class ToolsetServer:
    def __init__(self, gateway: Gateway, identity: Identity, expansion: ToolsetExpansion) -> None:
        self._gateway = gateway
        self._identity = identity
        self._expansion = expansion
        # Why the last call was rejected. Its tool result has only the message.
        self.last_error: ServiceError | None = None

    @property
    def expansion(self) -> ToolsetExpansion:
        return self._expansion

    @property
    def record(self) -> Record[Toolset]:
        return self._expansion.record

    @property
    def instructions(self) -> str:
        content = ContentServer(self._gateway, self._identity, self.record)
        sections = self.record.spec.description, *content.list_instructions()
        return "\n\n".join(filter(None, sections))

    async def list_tools(self) -> ToolList:
        await self._refresh_expansion()
        expansion = self._expansion
        # Building thousands of tools takes seconds. The snapshot caches them.
        await map_cooperatively(expansion.snapshot.get_tool, expansion.names.values())
        bus, caller = self._gateway.runtime.bus, self._identity.caller
        members, toolset = (
            await fetch_visible_members(bus, caller, self._expansion),
            self.record.spec,
        )
        definitions = await map_cooperatively(
            lambda name: _build_definition(expansion, name, members[name]),
            (name for name, tool in members.items() if is_listed(toolset, tool)),
        )
        return ToolList(list_core_definitions(toolset) + definitions)

    async def resolve_member(self, call: McpCall) -> Tool:
        """Return the member that `call` names, after checking the call's parameter headers."""
        if core_tool := find_core_tool(self._gateway.runtime.bus, self._expansion, call.name):
            return core_tool
        tool = self._find_member(call.name) or await self._get_member_after_sync(call.name)
        snapshot = self._expansion.snapshot
        call.check_param_headers(
            snapshot.get_or_compute(tool, lambda: find_param_headers(tool.parameters.schema))
        )
        return tool

    async def call_tool(self, call: McpCall) -> ToolResult:
        tool = await self.resolve_member(call)
        variables = get_raw_variables(call)
        try:
            if tool.kind == "builtin":
                return await self._call_core_tool(tool, call.arguments, variables)
            result = await self._gateway.call_tool(
                self._identity, tool.name, call.arguments, variables
            )
        except ServiceError as error:
            self.last_error = error
            raise
        return await expose_result(self._expansion, tool, result)

    async def _call_core_tool(
        self, tool: Tool, raw_arguments: object, raw_variables: object
    ) -> ToolResult:
        gateway, identity = self._gateway, self._identity
        gateway.runtime.registry.require_fresh()
        arguments, variables = await gateway.admit_call(
            identity, tool.name, raw_arguments, raw_variables
        )
        # The key's policy applies to the members that it finds or calls.
        return await gateway.tools.invoke_tool(
            identity.caller, tool, arguments, variables, declared=True
        )

    def _find_member(self, name: str) -> Tool | None:
        return self._expansion.get_member(self._identity.caller, name)

    async def _get_member_after_sync(self, name: str) -> Tool:
        """Look up `name` after a registry sync, to see another replica's latest write."""
        await self._refresh_expansion()
        if tool := self._find_member(name):
            return tool
        # Only the audit log distinguishes a forbidden tool from a missing one.
        forbidden_tool = self._expansion.names.get(name)
        error = ServiceError(
            "forbidden" if forbidden_tool else "not_found", "There is no such tool."
        )
        self._gateway.tools.record_rejection(self._identity.caller, forbidden_tool or name, error)
        raise UnknownToolError

    async def _refresh_expansion(self) -> None:
        await self._gateway.runtime.registry.sync()
        record = self._expansion.record
        self._expansion = await find_toolset(self._gateway.tools.catalog, record.org, record.id)


def get_raw_variables(call: McpCall) -> object:
    # A non-object `_meta` is forwarded, so that variable validation rejects it.
    variables = call.meta.get(VARIABLES_KEY) if isinstance(call.meta, dict) else call.meta
    return merge_raw_variables(
        variables, "tool_variables", call.secure_arguments, "secureArguments"
    )


def _build_definition(expansion: ToolsetExpansion, name: str, tool: Tool) -> dict[str, Any]:
    schema = {"type": "object", **tool.parameters.schema}
    listing = expose_listing(expansion, tool)
    if annotations := get_annotations(tool):
        listing = {**listing, "annotations": annotations}
    return {"name": name, "description": tool.description, "inputSchema": schema, **listing}


async def open_toolset_server(context: HttpContext, identity: Identity, name: str) -> ToolsetServer:
    identity.caller.require_scope("call")
    gateway = context.gateway
    expansion = await find_toolset(gateway.tools.catalog, identity.caller.org, name)
    return ToolsetServer(gateway, identity, expansion)


TOOLSETS = Toolsets(Toolset)
COLLECTIONS = [TOOLSETS]
