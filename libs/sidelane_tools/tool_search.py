"""Keyword search over tools, and the definitions of the tools that replace a toolset's members."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from sidelane_contracts.calls import ToolResult
from sidelane_tools.tool import Tool
from sidelane_validation.parameters import Parameters

# Splits snake_case and camelCase too.
_WORD_SEPARATOR = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_NAME_WEIGHT = 3
_DEFAULT_LIMIT = 8
_WEIGHT_CACHE: WeakKeyDictionary[Tool, dict[str, int]] = WeakKeyDictionary()


def build_object_schema(
    required: dict[str, Any], optional: dict[str, Any] | None = None
) -> Parameters:
    properties = required | (optional or {})
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return Parameters(schema | {"additionalProperties": False})


TOOL_PROPERTY = {"tool": {"type": "string", "description": "The tool's name."}}
ARGUMENTS_PROPERTY = {"arguments": {"type": "object", "description": "The arguments of that tool."}}

SEARCH_DESCRIPTION = "Find tools by keywords, with their parameters. Then call one by its name."
SEARCH_PARAMETERS = build_object_schema(
    {"query": {"type": "string", "maxLength": 500, "description": "Empty lists all."}},
    {"limit": {"type": "integer", "minimum": 1, "maximum": 50}},
)
CALL_DESCRIPTION = "Call a tool by its name."
CALL_PARAMETERS = build_object_schema(TOOL_PROPERTY, ARGUMENTS_PROPERTY)


def search_tools(
    tools: Mapping[str, Tool],
    request: Mapping[str, Any],
    get_schema: Callable[[Tool], Mapping[str, Any]],
) -> ToolResult:
    """Run a search. `request` is valid for `SEARCH_PARAMETERS`."""
    names = rank_tools(tools, request["query"])
    matches = [
        {
            "name": name,
            "description": tools[name].description or None,
            "parameters": get_schema(tools[name]),
        }
        for name in names[: int(request.get("limit", _DEFAULT_LIMIT))]
    ]
    return ToolResult.from_value({"tools": matches, "matched": len(names), "searched": len(tools)})


def _tokenize_text(text: str) -> set[str]:
    return {word.casefold().removesuffix("s") for word in _WORD_SEPARATOR.split(text) if word}


def _get_word_weights(tool: Tool) -> dict[str, int]:
    if tool not in _WEIGHT_CACHE:
        description_words = _tokenize_text(" ".join([tool.description, *tool.parameters.names]))
        _WEIGHT_CACHE[tool] = dict.fromkeys(description_words, 1) | dict.fromkeys(
            _tokenize_text(tool.name), _NAME_WEIGHT
        )
    return _WEIGHT_CACHE[tool]


def rank_tools(tools: Mapping[str, Tool], query: str) -> list[str]:
    """Rank `tools` for `query`, weighting rare words higher. A query without words matches all."""
    words = _tokenize_text(query)
    if not words:
        return list(tools)
    weights = {name: _get_word_weights(tool) for name, tool in tools.items()}
    for name, tool in tools.items():
        if name != tool.name:
            weights[name] = weights[name] | dict.fromkeys(_tokenize_text(name), _NAME_WEIGHT)
    scores: dict[str, float] = {}
    for word in sorted(words):
        matching_names = [name for name in tools if word in weights[name]]
        for name in matching_names:
            inverse_frequency = math.log(1 + len(tools) / len(matching_names))
            scores[name] = scores.get(name, 0) + weights[name][word] * inverse_frequency
    return sorted(scores, key=lambda name: (name != query, -scores[name], name))
