"""Registers the form tools in the catalogue of organisation `default`."""

from typing import Any

from sidelane_core.errors import ServiceError
from sidelane_forms.context import FormsService
from sidelane_forms.tool_registry import FormToolRegistry
from sidelane_forms.tools.base import McpFormTool
from sidelane_runtime.records import Record
from sidelane_validation.form_tools import FormToolList
from sidelane_validation.identity import DEFAULT_ORGANIZATION


async def register_form_tools(
    forms: FormsService, tool_registry: FormToolRegistry[McpFormTool[Any]]
) -> None:
    """Write the tools of `toolbox` to the catalogue, or none if `forms_dir` is not set."""
    tools = [
        tool
        for tool in tool_registry.tools.values()
        if not tool_registry.is_disabled_for_agents(tool)
    ]
    tool_list = FormToolList()
    if forms.settings.forms_dir:
        tool_list = FormToolList(
            tools={tool.name: tool.definition for tool in tools},
            take_variables=[tool.name for tool in tools if tool.accepts_variables],
        )
    registry = forms.runtime.registry
    previous = registry.get_by_name(FormToolList, DEFAULT_ORGANIZATION, tool_list.name)
    if tool_list == (previous.spec if previous else FormToolList()):
        return
    try:
        await registry.write_records([Record.from_spec(DEFAULT_ORGANIZATION, tool_list, previous)])
    except ServiceError as error:
        # Another replica wrote the record concurrently.
        if error.code not in ("stale", "conflict"):
            raise
