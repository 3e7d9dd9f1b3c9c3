"""Normalizes a server's tool list, so that one invalid tool does not affect the others."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json
lazy from mcp_types import Icon, ToolAnnotations  # 6 MB, needed only with an MCP server.

from sidelane_core.errors import ServiceError
from sidelane_core.masking import MASK
from sidelane_validation.exclusive_bounds import convert_nested_boolean_bounds
from sidelane_validation.mcp.param_headers import drop_invalid_annotations
from sidelane_validation.mcp.server import UpstreamTool
from sidelane_validation.parameters import Parameters

_MAX_WARNINGS = 100
_MAX_NAME_CHARS = 128
type SchemaCheck = Callable[[Parameters], None]

_INVALID_NAME_CHARS = re.compile(r"[^A-Za-z0-9_.-]")


@cache
def _get_optional_field_adapters() -> dict[str, TypeAdapter[Any]]:
    return {
        "description": TypeAdapter(str),
        "title": TypeAdapter(str),
        "annotations": TypeAdapter(ToolAnnotations),
        "icons": TypeAdapter(list[Icon]),
        "outputSchema": TypeAdapter(dict[str, Any]),
        "_meta": TypeAdapter(dict[str, Any]),
    }


class _InvalidDefinitionError(Exception):
    pass


def normalize_tools(
    definitions: list[Any],
    check_schema: SchemaCheck = Parameters.check_schema,
    *,
    is_stateless: bool = False,
) -> tuple[dict[str, UpstreamTool], list[str]]:
    """Return the tools by normalized name, and warnings. `definitions` must already be masked.

    `is_stateless` is True if the server uses the stateless revision, which defines `x-mcp-header`.
    """
    tools: dict[str, UpstreamTool] = {}
    warnings: list[str] = []
    for number, definition in enumerate(definitions, 1):
        label, tool_warnings = f"Tool {number}", list[str]()
        try:
            label = name = _normalize_name(definition, tool_warnings)
            if name in tools:
                raise _InvalidDefinitionError("an earlier tool has the same name.")
            tools[name] = _normalize_tool(definition, tool_warnings, check_schema, is_stateless)
        except _InvalidDefinitionError as error:
            tool_warnings = [f"was skipped: {error}"]
        warnings += (f"{label} {warning}" for warning in tool_warnings)
    if (excess_count := len(warnings) - _MAX_WARNINGS) > 0:
        warnings[_MAX_WARNINGS:] = [f"There are {excess_count} more warnings."]
    # Sorted, so that a server that reorders its list does not appear to have changed it.
    return dict(sorted(tools.items())), warnings


def _normalize_name(definition: Any, tool_warnings: list[str]) -> str:
    name = definition.get("name") if isinstance(definition, dict) else None
    if not isinstance(name, str) or not name:
        raise _InvalidDefinitionError("it has no name.")
    if MASK in name:
        raise _InvalidDefinitionError("its name contains a secret.")
    if len(name) <= _MAX_NAME_CHARS and not _INVALID_NAME_CHARS.search(name):
        return name
    tool_warnings.append(
        "was renamed: its name is too long or has characters that MCP does not allow."
    )
    # The digest makes the name unique, independently of the server's other tools.
    digest = hashlib.sha256(name.encode()).hexdigest()[:6]
    return f"{_INVALID_NAME_CHARS.sub('_', name)[: _MAX_NAME_CHARS - 7]}_{digest}"


def _normalize_tool(
    definition: dict[str, Any],
    tool_warnings: list[str],
    check_schema: SchemaCheck,
    is_stateless: bool,
) -> UpstreamTool:
    execution = definition.get("execution")
    schema = _normalize_input_schema(
        definition.get("inputSchema"), tool_warnings, check_schema, is_stateless
    )
    listing = {}
    for field in _get_optional_field_adapters():
        if (value := definition.get(field)) is None:
            continue
        if field == "outputSchema" and isinstance(value, dict):
            _convert_bounds(value, field, tool_warnings)
        if _is_valid(field, value, check_schema):
            listing[field] = _drop_nulls(value) if field == "annotations" else value
        else:
            tool_warnings.append(f"is listed without its {field}, which is not valid.")
    return UpstreamTool(
        upstream_name=definition["name"],
        description=listing.pop("description", ""),
        input_schema=schema,
        listing=listing,
        requires_task=isinstance(execution, dict) and execution.get("taskSupport") == "required",
    )


def _normalize_input_schema(
    raw_schema: Any, tool_warnings: list[str], check_schema: SchemaCheck, is_stateless: bool
) -> dict[str, Any]:
    if not isinstance(raw_schema, dict | None):
        raise _InvalidDefinitionError("its inputSchema is not an object.")
    # Servers written in Go or PHP send null or [] for an empty collection.
    schema = {
        keyword: value
        for keyword, value in (raw_schema or {}).items()
        if not (keyword in ("properties", "required") and value is None)
        and (keyword, value) != ("properties", [])
    }
    schema.setdefault("type", "object")
    if schema != raw_schema:
        tool_warnings.append("had an incomplete inputSchema, which was repaired.")
    _convert_bounds(schema, "inputSchema", tool_warnings)
    if drop_invalid_annotations(schema):
        if is_stateless:
            raise _InvalidDefinitionError("its inputSchema has an x-mcp-header that is not valid.")
        tool_warnings.append("is listed without an x-mcp-header that is not valid.")
    try:
        check_schema(Parameters(schema, "its inputSchema"))
    except ServiceError as error:
        raise _InvalidDefinitionError(error.message) from None
    return schema


def _convert_bounds(schema: dict[str, Any], field: str, tool_warnings: list[str]) -> None:
    if convert_nested_boolean_bounds(schema):
        tool_warnings.append(f"had a boolean exclusive bound in its {field}, which was repaired.")


def _is_valid(field: str, value: Any, check_schema: SchemaCheck) -> bool:
    try:
        _get_optional_field_adapters()[field].validate_json(to_json(value), strict=True)
        if field == "outputSchema":
            # Any `type` is allowed here. Otherwise it is validated like `inputSchema`.
            check_schema(Parameters(value | {"type": "object"}))
    except ValidationError, ServiceError:
        return False
    return True


def _drop_nulls(annotations: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in annotations.items() if value is not None}
