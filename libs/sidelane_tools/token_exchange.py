"""Keeps tools that exchange the caller's token out of runs, which never store that token."""

from sidelane_core.errors import ServiceError
from sidelane_tools.catalog import Catalog
from sidelane_tools.dependency_graph import list_reachable_tools
from sidelane_tools.tool import Tool


def find_exchanging_tool(catalog: Catalog, org: str, tool: Tool) -> Tool | None:
    """Return `tool`, or a tool that it calls, if that exchanges the caller's token.

    An agent's tools are ignored, since its model reads their errors and may not need them.
    """
    if not tool.dependencies:
        return tool if tool.exchanges_token else None
    snapshot = catalog.get_snapshot(org)
    tools = list_reachable_tools(snapshot, [tool], lambda parent, _: parent.kind != "agent")
    return next((each for each in tools if each.exchanges_token), None)


def reject_token_exchange(catalog: Catalog, org: str, tool: Tool) -> None:
    """Reject a background run of `tool` that would fail after its earlier calls had run."""
    if exchanging_tool := find_exchanging_tool(catalog, org, tool):
        message = (
            f"{exchanging_tool.name} exchanges the caller's token, which is never stored, so it "
            "cannot run in the background, in a schedule or with an Idempotency-Key. "
            f"Call {tool.name} directly, or use the auth type oauth2_user."
        )
        raise ServiceError("invalid_request", message)
