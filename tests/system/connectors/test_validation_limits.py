"""Schemas that are expensive to validate, through the public API."""

import pytest

from tests.harness.api import (
    assert_created,
    assert_rejected,
    call_tool_ok,
    create_connector,
    post_call,
)
from tests.harness.costly_schemas import (
    build_filter,
    build_filter_schema,
    build_password_schema,
    build_slow_compiling_schema,
)

LONG_PASSWORD = {"password": "a" * 1_000_000}


def test_recursive_filter_at_depth_30(api, upstream):
    create_connector(
        api, upstream.url, parameters=build_filter_schema(), request={"method": "POST"}
    )
    field, message = assert_rejected(post_call(api, arguments=build_filter(30, 1)))
    assert field == "arguments.filter"
    assert "oneOf" in message
    assert not call_tool_ok(api, arguments=build_filter(30, "name"))["is_error"]


@pytest.mark.parametrize(
    ("keywords", "expected_text"),
    [({"maxLength": 64}, "longer than 64"), ({}, "time or memory limit")],
)
def test_lookahead_pattern_with_long_value(api, upstream, keywords, expected_text):
    create_connector(api, upstream.url, parameters=build_password_schema(**keywords))
    field, message = assert_rejected(post_call(api, arguments=LONG_PASSWORD))
    assert field == "arguments.password"
    assert expected_text in message
    assert not call_tool_ok(api, arguments={"password": "Passw0rd!"})["is_error"]


def test_alias_constants_and_workflow_inputs_are_bounded(api, upstream):
    create_connector(api, upstream.url, parameters=build_password_schema())
    alias = {"name": "a", "tool": "api__t", "arguments": LONG_PASSWORD}
    assert assert_rejected(api.post("/aliases", json=alias))[0] == "arguments.password"
    steps = [{"id": "s", "tool": "api__t"}]
    workflow = {"name": "w", "parameters": build_password_schema(), "steps": steps}
    assert_created(api.post("/workflows", json=workflow))
    assert assert_rejected(post_call(api, "workflow__w", LONG_PASSWORD))[0] == "arguments.password"


def test_value_that_exceeds_the_limit_does_not_leak(api, upstream, leaks):
    create_connector(api, upstream.url, parameters=build_password_schema())
    marker = leaks.create_canary()
    response = post_call(api, arguments={"password": "a" * 500_000 + "\n" + marker})
    assert "limit" in assert_rejected(response)[1]
    assert marker not in response.text
    leaks.assert_no_leaks()


@pytest.mark.parametrize(
    ("parameters", "expected_text"),
    [
        (build_slow_compiling_schema(), "time or memory limit"),
        ({"$ref": "#/missing", "description": "x" * 4096}, "not a usable JSON Schema"),
    ],
    ids=["slow", "invalid"],
)
def test_registration_compiles_a_costly_schema_in_a_worker(
    api, upstream, parameters, expected_text
):
    declaration = {"name": "t", "http_url": upstream.url, "parameters": parameters}
    field, message = assert_rejected(api.post("/api_connectors", json=declaration))
    assert field == "parameters"
    assert expected_text in message
