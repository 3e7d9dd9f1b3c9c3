import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp_types import _v2025_11_25 as handshake
from mcp_types import _v2026_07_28 as stateless
from pydantic_core import from_json

from sidelane_gateway.mcp import ToolList
from sidelane_mcp_proxy.tool_normalization import normalize_tools

OBJECT = {"type": "object"}
WORDS = st.sampled_from(["type", "object", "properties", "required", "$ref", "src", "readOnlyHint"])
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=5,
)
FIELDS = ["description", "title", "inputSchema", "outputSchema", "annotations", "icons", "_meta"]
definitions = any_json | st.fixed_dictionaries(
    {"name": st.text(max_size=3)}, optional=dict.fromkeys(FIELDS, any_json)
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(definitions, max_size=3))
def test_valid_tool_survives_arbitrary_definitions_and_output_matches_sdk_types(others):
    tools, _ = normalize_tools([*others, {"name": "good one", "inputSchema": OBJECT}])
    assert "good one" in [tool.upstream_name for tool in tools.values()]
    tool_list = ToolList(
        [
            {"name": name, "inputSchema": tool.input_schema, **tool.listing}
            for name, tool in tools.items()
        ]
    )
    for revision, listing in (
        (handshake, tool_list.handshake_json),
        (stateless, tool_list.stateless_json),
    ):
        for definition in from_json(listing):
            revision.Tool.model_validate(definition)


@pytest.mark.parametrize(
    ("fields", "is_retained", "warning"),
    [
        ({"inputSchema": None}, True, "repaired"),
        ({"inputSchema": OBJECT | {"properties": [], "required": None}}, True, "repaired"),
        ({"inputSchema": OBJECT | {"x-mcp-header": "A"}}, True, "x-mcp-header"),
        ({"annotations": {"readOnlyHint": "yes"}}, True, "without its annotations"),
        ({"outputSchema": {"$ref": "https://a.example/s"}}, True, "without its outputSchema"),
        ({"inputSchema": {"type": "array"}}, False, "type object"),
        ({"name": "key-[secret]"}, False, "contains a secret"),
    ],
)
def test_invalid_tool_is_repaired_or_skipped_with_warning(fields, is_retained, warning):
    tools, [actual_warning] = normalize_tools([{"name": "odd", "inputSchema": OBJECT, **fields}])
    assert (bool(tools), warning in actual_warning) == (is_retained, True)


@pytest.mark.parametrize("support", ["required", "optional", "forbidden"])
def test_task_support_is_recorded_and_not_listed(support):
    definition = {"name": "t", "inputSchema": OBJECT, "execution": {"taskSupport": support}}
    tools, warnings = normalize_tools([definition])
    assert (tools["t"].requires_task, tools["t"].listing) == (support == "required", {})
    assert warnings == []


def test_normalized_names_are_distinct_and_order_independent():
    raw_tools = [{"name": name} for name in ["a b", "a/b", "a_b", "x" * 200, "x" * 201]]
    tools, _ = normalize_tools(raw_tools)
    assert len(tools) == 5 and max(map(len, tools)) == 128
    assert tools == normalize_tools(raw_tools[::-1])[0]
