"""`/mcp_servers/{ref}/changes`: the review of the definitions that `pin_tools` holds."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from sidelane_contracts.mcp_tool_changes import McpToolsAccepted, build_changes_event
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_gateway.crud.context import CollectionContext, CollectionContextDep
from sidelane_gateway.declarations.mcp_servers import MCP_SERVERS
from sidelane_gateway.http.dependencies import AnyCaller
from sidelane_gateway.http.routing import BodyOptions, create_router
from sidelane_runtime.records import Record, retry_on_conflict
from sidelane_validation.mcp.server import McpServer, McpToolList, UpstreamTool
from sidelane_validation.mcp.tool_changes import accept_changes, compare_definitions, compute_digest


class ToolChange(BaseModel):
    name: str
    change: Literal["added", "changed", "removed"]
    before: dict[str, Any] | None = Field(description="The definition that is served.")
    after: dict[str, Any] | None = Field(description="The definition that the server now sends.")


class InstructionsChange(BaseModel):
    before: str
    after: str


class HeldChanges(BaseModel):
    digest: str | None = Field(None, description="Identifies these changes. Null if none is held.")
    tools: list[ToolChange] = []
    instructions: InstructionsChange | None = None


class AcceptChangesRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    digest: str = Field(description="The `digest` of the changes that were reviewed.")
    tools: frozenset[str] | None = Field(
        None, description="Accept only these tools. By default, all and the instructions."
    )


router = create_router(prefix="/mcp_servers/{ref}/changes", tags=["mcp_servers"])


@router.get("", operation_id="read_mcp_server_changes", summary="Read held changes")
async def read_changes(context: CollectionContextDep, caller: AnyCaller, ref: str) -> HeldChanges:
    """Compare the definitions that are served with those that the server now sends."""
    record = _get_tool_list(context, await MCP_SERVERS.get_record(context, caller, ref))
    return _describe_changes(record.spec) if record else HeldChanges()


@router.post("/accept", operation_id="accept_mcp_server_changes", summary="Accept held changes")
async def accept_held_changes(
    context: CollectionContextDep,
    caller: AnyCaller,
    ref: str,
    body: Annotated[AcceptChangesRequest, BodyOptions()],
) -> HeldChanges:
    """Serve the reviewed changes, and return those that are still held."""

    async def write_tool_list() -> HeldChanges:
        server = await MCP_SERVERS.get_record(context, caller, ref)
        previous = _get_tool_list(context, server)
        held = _describe_changes(previous.spec) if previous else HeldChanges()
        if previous is None or held.digest != body.digest:
            message = "digest does not identify the changes that are held now. Read them again."
            raise ServiceError("conflict", message, "digest")
        if body.tools is not None and not body.tools <= {change.name for change in held.tools}:
            raise make_validation_error("tools", "tools names a tool that has no held change.")
        tool_list = accept_changes(previous.spec, body.tools)
        served = previous.spec.get_served_definitions(), tool_list.get_served_definitions()
        if changes := compare_definitions(*served):
            await context.registry.write_records(
                [Record.from_spec(server.org, tool_list, previous)]
            )
            event = build_changes_event(McpToolsAccepted, caller.key, server.name, changes)
            context.events.emit_event(server.org, event)
        return _describe_changes(tool_list)

    return await retry_on_conflict(context.registry, write_tool_list, error_codes=("stale",))


def _get_tool_list(
    context: CollectionContext, server: Record[McpServer]
) -> Record[McpToolList] | None:
    return context.registry.get_by_name(McpToolList, server.org, server.id)


def _describe_changes(tool_list: McpToolList) -> HeldChanges:
    before, after = tool_list.get_served_definitions(), tool_list.pending
    if after is None or (changes := compare_definitions(before, after)) is None:
        return HeldChanges()
    tools = [
        ToolChange(
            name=name,
            change="added"
            if name not in before.tools
            else "changed"
            if name in after.tools
            else "removed",
            before=_serialize_definition(before.tools.get(name)),
            after=_serialize_definition(after.tools.get(name)),
        )
        for name in sorted([*changes.added, *changes.changed, *changes.removed])
    ]
    instructions = InstructionsChange(before=before.instructions, after=after.instructions)
    return HeldChanges(
        digest=compute_digest(after),
        tools=tools,
        instructions=instructions if changes.instructions_changed else None,
    )


def _serialize_definition(tool: UpstreamTool | None) -> dict[str, Any] | None:
    if tool is None:
        return None
    execution = {"execution": {"taskSupport": "required"}} if tool.requires_task else {}
    return {
        "name": tool.upstream_name,
        "description": tool.description,
        "inputSchema": tool.input_schema,
        **tool.listing,
        **execution,
    }
