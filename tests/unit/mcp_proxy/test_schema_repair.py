import pytest

from sidelane_mcp_proxy.tool_normalization import normalize_tools


def build_schema(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("bounds", "expected_bounds"),
    [
        ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
        ({"maximum": 9, "exclusiveMaximum": False}, {"maximum": 9}),
        ({"exclusiveMaximum": True}, {}),
    ],
)
def test_boolean_bounds_are_converted_in_both_schemas(bounds, expected_bounds):
    def build_nested_schema(keywords):
        return build_schema(default={"items": {"anyOf": [{"type": "integer", **keywords}]}})

    schemas = {field: build_nested_schema(bounds) for field in ("inputSchema", "outputSchema")}
    tools, warnings = normalize_tools([{"name": "count", **schemas}])
    assert tools["count"].input_schema == build_nested_schema(expected_bounds)
    assert tools["count"].listing["outputSchema"] == build_nested_schema(expected_bounds)
    assert ["boolean exclusive bound" in warning for warning in warnings] == [True, True]


def test_property_names_and_literals_are_not_treated_as_bounds():
    schema = build_schema(exclusiveMinimum=True, rule={"default": {"exclusiveMinimum": True}})
    tools, warnings = normalize_tools([{"name": "count", "inputSchema": schema}])
    assert (list(tools), warnings) == (["count"], [])


@pytest.mark.parametrize(("is_stateless", "expected_names"), [(True, []), (False, ["odd"])])
def test_invalid_header_annotation_skips_only_a_stateless_tool(is_stateless, expected_names):
    schema = build_schema(city={"type": "string", "x-mcp-header": "a b"})
    tools, [warning] = normalize_tools(
        [{"name": "odd", "inputSchema": schema}], is_stateless=is_stateless
    )
    assert list(tools) == expected_names
    assert "x-mcp-header" in warning
