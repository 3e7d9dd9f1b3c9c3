"""The MCP endpoints of toolsets and forms."""

from sidelane_gateway.feature import Feature
from sidelane_gateway.mcp import (
    approval_answers,
    approvals,
    conditional_tools,
    connection_requests,
    content_methods,
    create_mcp_route,
    form_tools,
    interaction,
    router,
    tasks,
    toolsets,
)
from sidelane_gateway.mcp.client_messages import subscribe_cancellations
from sidelane_gateway.mcp.method_table import McpExtension
from sidelane_gateway.mcp.subscriptions import methods as subscriptions

_TOOLSET_EXTENSIONS: list[McpExtension] = [
    conditional_tools.EXTENSION,
    content_methods.EXTENSION,
    subscriptions.EXTENSION,
    interaction.EXTENSION,
    approvals.EXTENSION,
    tasks.EXTENSION,
    # Last, so that the other middleware sees the member that `core__call_tool` names.
    router.EXTENSION,
    connection_requests.EXTENSION,
]
_TOOLSET_ROUTE = create_mcp_route(
    "/toolsets/{name}/mcp",
    toolsets.open_toolset_server,
    operation_id="serve_mcp_toolsets__name__mcp_post",
    tag="toolsets",
    extensions=_TOOLSET_EXTENSIONS,
    serve_session=subscriptions.serve_session,
)

FEATURE = Feature(
    collections=[*toolsets.COLLECTIONS],
    lifespans=[
        subscribe_cancellations,
        approval_answers.subscribe_answers,
        subscriptions.run_subscriptions,
    ],
    raw_routes=[form_tools.MCP_ROUTE, _TOOLSET_ROUTE],
)
