"""A list of tools, serialised once for stateless and once for handshake revisions."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from pydantic_core import to_json

from sidelane_protocols.mcp.client_features import is_tool_usable

Definition = dict[str, Any]


class ToolList:
    """MCP tool definitions (`name`, `inputSchema` and so on), with cached encodings."""

    def __init__(self, definitions: Sequence[Definition]) -> None:
        self._definitions = definitions

    def filter_by_features(self, features: Collection[str]) -> ToolList:
        """Omit the tools that their server lists only for client features not in `features`."""
        return ToolList([tool for tool in self._definitions if is_tool_usable(tool, features)])

    @cached_property
    def stateless_json(self) -> bytes:
        return to_json(self._definitions)

    @cached_property
    def handshake_json(self) -> bytes:
        return to_json([_downgrade_definition(definition) for definition in self._definitions])


def _downgrade_definition(definition: Definition) -> Definition:
    """Downgrade `definition` for handshake revisions, which allow only object schemas.

    Their clients reject the entire list if it contains any other schema.
    """
    downgraded = definition | {"inputSchema": _expand_boolean_schemas(definition["inputSchema"])}
    output_schema = downgraded.pop("outputSchema", None)
    if output_schema and output_schema.get("type") == "object":
        downgraded["outputSchema"] = _expand_boolean_schemas(output_schema)
    return downgraded


def _expand_boolean_schemas(schema: dict[str, Any]) -> dict[str, Any]:
    properties = schema.get("properties", {})
    expanded: dict[str, Any] = {
        name: {} if value else {"not": {}}
        for name, value in properties.items()
        if isinstance(value, bool)
    }
    return schema | {"properties": properties | expanded} if expanded else schema
