"""Compares the handling of `x-mcp-header` with the official SDK's."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.shared import inbound

from sidelane_validation.mcp.param_headers import (
    decode_header_value,
    drop_invalid_annotations,
    encode_header_value,
    find_param_headers,
)

seeded = settings(derandomize=True, deadline=None, max_examples=200)
annotated_schemas = st.fixed_dictionaries(
    {"type": st.sampled_from(["string", "integer", "number", "object"])},
    optional={"x-mcp-header": st.sampled_from(["A", "a", "B", "", "a b", 7])},
)
schemas = st.recursive(
    annotated_schemas,
    lambda inner: st.fixed_dictionaries(
        {"properties": st.dictionaries(st.sampled_from(["p", "default", "x-mcp-header"]), inner)},
        optional={"items": inner, "anyOf": st.lists(inner, max_size=1), "default": inner},
    ),
    max_leaves=5,
)


@seeded
@given(st.text() | st.text().map("=?base64?{}?=".format))
def test_header_value_round_trips(text):
    assert encode_header_value(text) == inbound.encode_header_value(text)
    assert decode_header_value(encode_header_value(text)) == text


@seeded
@given(schemas)
def test_sanitized_schema_is_valid_for_the_sdk(schema):
    was_invalid = inbound.find_invalid_x_mcp_header(schema) is not None
    assert drop_invalid_annotations(schema) == was_invalid
    assert inbound.find_invalid_x_mcp_header(schema) is None
    expected = inbound.x_mcp_header_map(schema)
    actual = {param_header.path: param_header.header for param_header in find_param_headers(schema)}
    assert actual == {path: f"mcp-param-{token.lower()}" for path, token in expected.items()}


@pytest.mark.parametrize(
    ("value", "text"), [(True, "true"), (7, "7"), (7.0, "7"), ("", ""), (None, None), ([], None)]
)
def test_a_nested_argument_is_written_as_text(value, text):
    inner = {"properties": {"b": {"type": "string", "x-mcp-header": "B"}}}
    [param_header] = find_param_headers({"properties": {"a": inner}})
    assert param_header.get_value({"a": {"b": value}}) == text
    assert param_header.get_value({"a": "no object"}) is None
