"""`/mcp_servers`."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from sidelane_contracts.mcp import REFRESH_MCP_SERVER, REFRESH_WITH_VARIABLES, VariableRefresh
from sidelane_core.errors import ErrorDetail
from sidelane_gateway.crud.collection import View
from sidelane_gateway.crud.context import CollectionContext, CollectionContextDep
from sidelane_gateway.crud.routes import Stored
from sidelane_gateway.declarations.upstreams import UpstreamCollection
from sidelane_gateway.http.dependencies import Authenticated, GatewayDep
from sidelane_gateway.http.routing import BodyOptions, create_router
from sidelane_runtime.bus import Bus
from sidelane_runtime.records import Record
from sidelane_tools.refs import build_tool_ref
from sidelane_validation.auth import is_per_user
from sidelane_validation.call_variables import check_variables
from sidelane_validation.mcp.server import McpServer, McpToolList
from sidelane_validation.template_lint import (
    describe_undeclared_placeholder,
    find_undeclared_placeholders,
)

# The proxy finishes a refresh that is in progress before it starts the requested one.
_MAX_SEQUENTIAL_REFRESHES = 2
_GRACE_SECONDS = 15


class RefreshRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    tool_variables: dict[str, Any] | None = Field(
        None, description="Values for the headers of this one read. They are not stored."
    )


class McpServerCollection(UpstreamCollection[McpServer]):
    def find_template_errors(
        self, context: CollectionContext, record: Record[McpServer]
    ) -> list[ErrorDetail]:
        remedy = "Write {@name} for a call variable, or {$name} for an install value."
        names = find_undeclared_placeholders(record.spec.headers)
        return [
            describe_undeclared_placeholder("headers", "headers", name, remedy) for name in names
        ]

    async def get_computed_fields(
        self, context: CollectionContext, record: Record[McpServer]
    ) -> View:
        list_record = context.registry.get_by_name(McpToolList, record.org, record.id)
        listing = list_record.spec if list_record else McpToolList(name=record.id, server_version=0)
        is_attempted = listing.server_version >= record.version
        held_warning = f"pin_tools holds changes. Review /mcp_servers/{record.name}/changes."
        held_warnings = [held_warning] if listing.pending else []
        prefix = f"mcp__{record.name}__"
        return {
            "tool_name": f"{prefix}*",
            "status": "pending" if not is_attempted else "error" if listing.error else "ready",
            "protocol_version": listing.protocol_version,
            "tools": [
                {"name": name, "tool_name": prefix + name, "description": tool.description}
                for name, tool in listing.tools.items()
            ],
            "warnings": self.find_warnings(context, record) + held_warnings + listing.warnings,
            "last_error": listing.error if is_attempted else None,
        }


def get_refresh_timeout(server: Record[McpServer]) -> float:
    """Return the timeout in seconds for the proxy to fetch the tool list of `server`."""
    return _MAX_SEQUENTIAL_REFRESHES * server.spec.timeout_seconds + _GRACE_SECONDS


async def request_tool_refresh(bus: Bus, server: Record[McpServer]) -> None:
    await bus.request(REFRESH_MCP_SERVER, build_tool_ref(server), get_refresh_timeout(server))


MCP_SERVERS = McpServerCollection(McpServer)
COLLECTIONS = [MCP_SERVERS]

router = create_router(tags=["mcp_servers"])


@router.post(
    "/mcp_servers/{ref}/refresh",
    operation_id="refresh_mcp_servers__ref__refresh_post",
    summary="Refresh",
)
async def refresh_tool_list(
    gateway: GatewayDep,
    context: CollectionContextDep,
    identity: Authenticated,
    ref: str,
    body: Annotated[RefreshRequest, BodyOptions(is_required=False)],
) -> Stored:
    """Read the server's tool list now. A failure shows as `status` and `last_error`."""
    caller = identity.caller
    record = await MCP_SERVERS.get_record(context, caller, ref)
    is_as_end_user = caller.end_user is not None and is_per_user(record.spec.auth)
    if body.tool_variables is None and not is_as_end_user:
        await request_tool_refresh(context.bus, record)
    else:
        variables = await gateway.resolve_variables(identity, body.tool_variables)
        requirements = record.spec.compiled.variable_requirements
        check_variables(f"mcp__{record.name}", requirements, variables, context.settings)
        request = VariableRefresh(
            ref=build_tool_ref(record),
            variables=variables.select_names(record.spec.call_variables.properties),
            caller=caller if is_as_end_user else None,
        )
        await context.bus.request(REFRESH_WITH_VARIABLES, request, get_refresh_timeout(record))
    record = await MCP_SERVERS.get_record(context, caller, record.id)
    return Stored.model_validate(await MCP_SERVERS.build_view(context, record))
