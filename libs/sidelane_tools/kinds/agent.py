"""Agents as tools. An agent receives all variables, and validates them against its tools."""

from sidelane_contracts.turns import CALL_AGENT
from sidelane_runtime.records import Record
from sidelane_tools.catalog import ToolKind
from sidelane_tools.refs import build_tool_ref
from sidelane_tools.tool import Dependency, Tool
from sidelane_validation.agent import Agent
from sidelane_validation.parameters import Parameters

_INPUT_PARAMETERS = Parameters(
    {
        "type": "object",
        "properties": {
            "input": {
                "type": "string",
                "minLength": 1,
                "description": "What the agent should do. It sees nothing else.",
            }
        },
        "required": ["input"],
        "additionalProperties": False,
    }
)


def build_agent_tool(record: Record[Agent]) -> Tool:
    return Tool(
        name=f"agent__{record.name}",
        kind="agent",
        description=record.spec.description,
        parameters=_INPUT_PARAMETERS,
        executor=CALL_AGENT,
        ref=build_tool_ref(record),
        timeout=record.spec.timeout_seconds,
        dependencies=tuple(
            Dependency(reference.name, is_toolset=reference.type == "toolset")
            for reference in record.spec.tools
        ),
        forwarded_variables=None,
        is_composite=True,
    )


KIND = ToolKind.from_collection(Agent, lambda _, record: record.get_derived(build_agent_tool))
