"""The form tools, called `forms__NAME`. The forms service checks the user's roles at each call."""

from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolCall
from sidelane_contracts.forms import (
    CALL_FROM_CATALOGUE,
    FORM_TIMEOUT_SECONDS,
    GET_FORM_REVISION,
    LIST_FORM_TOOLS,
    TOOL_PREFIX,
    FormToolCall,
    ListFormToolsRequest,
)
from sidelane_core.errors import ServiceError
from sidelane_runtime.bus import Bus
from sidelane_tools.catalog import CatalogSnapshot, ToolKind
from sidelane_tools.refs import build_tool_ref
from sidelane_tools.tool import Tool
from sidelane_validation.form_tools import FormToolList
from sidelane_validation.parameters import Parameters


async def _fetch_revision(bus: Bus, call: ToolCall) -> str:
    request = FormToolCall(
        caller=call.caller,
        tool=call.tool.removeprefix(TOOL_PREFIX),
        arguments=call.arguments,
        variables=call.variables,
    )
    return (await bus.request(GET_FORM_REVISION, request)).revision


def _list_names(snapshot: CatalogSnapshot) -> list[str]:
    return [
        name
        for record in snapshot.registry.list_records(FormToolList, snapshot.org)
        for name in record.spec.tools
    ]


def _find_tool(snapshot: CatalogSnapshot, name: str) -> Tool | None:
    record = next(iter(snapshot.registry.list_records(FormToolList, snapshot.org)), None)
    if record is None or name not in record.spec.tools:
        return None
    definition = record.spec.tools[name]
    return Tool(
        name=TOOL_PREFIX + name,
        kind="forms",
        description=definition["description"],
        parameters=Parameters(definition["inputSchema"]),
        executor=CALL_FROM_CATALOGUE,
        ref=build_tool_ref(record, name),
        timeout=FORM_TIMEOUT_SECONDS,
        forwarded_variables=None if name in record.spec.take_variables else frozenset(),
        is_composite=True,
        idempotent=definition["annotations"]["readOnlyHint"],
        read_only=definition["annotations"]["readOnlyHint"],
        listing={"annotations": definition["annotations"]},
        fetch_revision=None if definition["annotations"]["readOnlyHint"] else _fetch_revision,
    )


async def _fetch_visible_names(bus: Bus, caller: Caller) -> set[str]:
    """Return no names if `caller` has no user, or while the forms service is unavailable."""
    try:
        response = await bus.request(LIST_FORM_TOOLS, ListFormToolsRequest(caller=caller))
    except ServiceError:
        return set()
    return {TOOL_PREFIX + tool["name"] for tool in response.tools}


KIND = ToolKind("forms", [FormToolList], _list_names, _find_tool, _fetch_visible_names)
