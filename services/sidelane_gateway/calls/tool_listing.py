"""`GET /tools`: the tools that a key may call."""

from bisect import bisect_right
from itertools import islice
from typing import Annotated, Any

from fastapi import Query, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from sidelane_contracts.caller import Caller
from sidelane_core.cooperative import map_cooperatively
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.dependencies import AnyCaller, GatewayDep
from sidelane_gateway.http.routing import create_router, make_json_response
from sidelane_tools.annotations import get_annotations
from sidelane_tools.tool import Tool
from sidelane_tools.tool_selection import iter_variable_requirements
from sidelane_tools.visibility import build_visibility_filter
from sidelane_validation.call_variables import build_variables_schema

router = create_router(tags=["tools"])


class ListedTool(BaseModel):
    name: str
    description: str
    parameters: dict[str, Any] = Field(description="What a model sees and writes.")
    call_variables: dict[str, Any] = Field(description="What the application sends.")
    required_tool_variables: list[str]
    annotations: dict[str, Any] = Field(description="MCP's hints, such as `readOnlyHint`.")


class ToolPage(BaseModel):
    data: list[ListedTool]
    next_cursor: str | None


@router.get("/tools", operation_id="list_tools_tools_get", response_model=ToolPage)
async def list_tools(
    gateway: GatewayDep,
    caller: AnyCaller,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
    cursor: str = "",
) -> Response:
    await gateway.runtime.registry.sync()
    snapshot = gateway.tools.catalog.get_snapshot(caller.org)
    remaining_names = snapshot.names[bisect_right(snapshot.names, cursor) :]
    names = filter(
        await build_visibility_filter(gateway.runtime.bus, caller, remaining_names), remaining_names
    )
    tools = filter(None, map(snapshot.get_tool, names))
    encoded_tools = await map_cooperatively(
        lambda tool: (tool.name, to_json(_describe_tool(gateway, caller, tool))),
        islice(tools, limit),
    )
    next_cursor = encoded_tools[-1][0] if next(tools, None) else None
    data = b",".join(encoded for _, encoded in encoded_tools)
    return make_json_response(b'{"data":[%b],"next_cursor":%b}' % (data, to_json(next_cursor)))


@router.get("/tools/{name}", operation_id="read_tool_tools__name__get")
async def read_tool(gateway: GatewayDep, caller: AnyCaller, name: str) -> ListedTool:
    return _describe_tool(gateway, caller, await gateway.tools.resolve_tool(caller, name))


def _describe_tool(gateway: Gateway, caller: Caller, tool: Tool) -> ListedTool:
    requirements = iter_variable_requirements(
        gateway.tools.catalog, caller.org, [tool], caller.can_call_tool
    )
    variables = build_variables_schema(requirements)
    return ListedTool(
        name=tool.name,
        description=tool.description,
        parameters=tool.parameters.schema,
        call_variables=variables,
        required_tool_variables=variables["required"],
        annotations=get_annotations(tool),
    )
