import json

import pytest

from tests.harness.api import assert_rejected, call_tool_ok, post_call
from tests.harness.composite_tools import (
    build_string_schema,
    create_authenticated_orders_connector,
    create_record,
    create_search_connector,
)

CUSTOMER_ALIAS = {
    "name": "mine",
    "tool": "api__search",
    "arguments": {"customer": "{@customer_id}"},
    "call_variables": build_string_schema("customer_id"),
}


def test_fixed_variable_filters_per_customer_and_cannot_be_overridden(api, upstream):
    create_search_connector(api, upstream)
    create_record(api, "aliases", **CUSTOMER_ALIAS)
    call_tool_ok(api, "alias__mine", {"query": "desk"}, {"customer_id": "A-1"})
    call_tool_ok(
        api, "alias__mine", {"query": "{@customer_id}", "customer": "A-1"}, {"customer_id": "B-2"}
    )
    assert [dict(request.query) for request in upstream.requests] == [
        {"query": "desk", "customer": "A-1"},
        {"query": "{@customer_id}", "customer": "B-2"},
    ]


def test_schema_and_errors_omit_fixed_arguments(api, upstream):
    parameters = build_string_schema("query", "customer")
    parameters["properties"]["customer"]["pattern"] = "^A-"
    create_search_connector(api, upstream, parameters=parameters)
    create_record(api, "aliases", **CUSTOMER_ALIAS)
    definition = api.get("/tools/alias__mine").json()
    assert definition["parameters"] == build_string_schema("query")
    assert definition["required_tool_variables"] == ["customer_id"]

    invalid_argument = post_call(api, "alias__mine", {"query": 7}, {"customer_id": "A-10442"})
    assert assert_rejected(invalid_argument)[0] == "arguments.query"
    assert "customer" not in invalid_argument.text and "10442" not in invalid_argument.text
    invalid_variable = post_call(api, "alias__mine", {"query": "x"}, {"customer_id": "Z-10442"})
    field, message = assert_rejected(invalid_variable)
    assert field == "tool_variables.customer_id"
    assert "customer" not in message and "10442" not in invalid_variable.text
    assert not upstream.requests


def test_key_with_alias_permission_cannot_call_the_target(api, stack, upstream):
    create_search_connector(api, upstream)
    create_record(api, "aliases", **CUSTOMER_ALIAS)
    restricted = stack.create_client(
        create_record(api, "keys", policy={"tools": ["alias__mine"]})["key"]
    )
    assert not call_tool_ok(restricted, "alias__mine", {"query": "x"}, {"customer_id": "A-1"})[
        "is_error"
    ]
    assert post_call(restricted, "api__search", {"query": "x", "customer": "B"}).status_code == 403
    assert "api__search" not in restricted.get("/tools").text


def test_alias_can_target_an_alias_and_dependencies_cannot_be_deleted(api, upstream):
    create_search_connector(api, upstream)
    create_record(api, "aliases", **CUSTOMER_ALIAS)
    install = {"word": {"value": "desk"}}
    fixed = {"query": "{$word}s"}
    create_record(
        api, "aliases", name="desks", tool="alias__mine", arguments=fixed, install_values=install
    )
    assert assert_rejected(post_call(api, "alias__desks")) == (
        "tool_variables.customer_id",
        "alias__desks requires customer_id.",
    )
    call_tool_ok(api, "alias__desks", {}, {"customer_id": "A-1"})
    assert dict(upstream.requests[0].query) == {"query": "desks", "customer": "A-1"}
    assert "aliases/mine" in assert_rejected(api.delete("/api_connectors/search"), 409)[1]
    assert "aliases/desks" in assert_rejected(api.delete("/aliases/mine"), 409)[1]
    field, message = assert_rejected(api.patch("/aliases/mine", json={"tool": "alias__desks"}))
    assert field == "tool" and "cycle" in message


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"tool": "api__nothing"}, "tool"),
        ({"tool": "alias__mine"}, "tool"),
        ({"arguments": {"custmer": "{@customer_id}"}}, "arguments"),
        ({"arguments": {}}, "call_variables"),
        ({"call_variables": None}, "call_variables"),
        (
            {"call_variables": build_string_schema("customer_id", secret=["customer_id"])},
            "call_variables",
        ),
        ({"install_values": {"k": {"type": "secret", "value": "x" * 9}}}, "install_values"),
        (
            {"arguments": {"query": "{@token}"}, "call_variables": build_string_schema("token")},
            "call_variables",
        ),
    ],
)
def test_invalid_alias_is_rejected(api, upstream, change, field):
    create_search_connector(api, upstream)
    create_authenticated_orders_connector(api, upstream)
    assert assert_rejected(api.post("/aliases", json=CUSTOMER_ALIAS | change))[0] == field


def test_variable_is_validated_for_its_location_in_the_target(api, upstream):
    create_search_connector(api, upstream, http_url=upstream.url + "/c/{customer}")
    create_record(api, "aliases", **CUSTOMER_ALIAS)
    response = post_call(api, "alias__mine", {"query": "x"}, {"customer_id": ".."})
    assert assert_rejected(response)[0] == "tool_variables.customer_id"


def test_alias_is_rejected_when_its_filter_would_be_dropped(api, upstream):
    create_search_connector(api, upstream)
    create_record(api, "aliases", **CUSTOMER_ALIAS)
    api.patch(
        "/api_connectors/search", json={"parameters": build_string_schema("query")}
    ).raise_for_status()
    assert post_call(api, "alias__mine", {"query": "x"}, {"customer_id": "A"}).status_code == 409
    assert not upstream.requests


def test_name_that_becomes_secret_no_longer_reaches_arguments(api, upstream):
    create_search_connector(api, upstream)
    token_fields = {
        "arguments": {"customer": "{@token}"},
        "call_variables": build_string_schema("token"),
    }
    create_record(api, "aliases", **CUSTOMER_ALIAS | token_fields)
    create_authenticated_orders_connector(api, upstream)
    response = post_call(api, "alias__mine", {"query": "x"}, {"token": "now-a-secret"})
    assert response.status_code == 409 and not upstream.requests


def test_secret_reaches_the_target_connector_and_is_masked(api, upstream):
    create_authenticated_orders_connector(api, upstream)
    create_record(api, "aliases", name="open", tool="api__orders", arguments={"status": "open"})
    result = call_tool_ok(api, "alias__open", {}, {"token": "a-long-secret"})
    assert upstream.requests[0].headers["x-token"] == "a-long-secret"
    assert "a-long-secret" not in json.dumps(result)


def test_constant_that_is_invalid_for_the_target_is_rejected_at_registration(api, upstream):
    create_search_connector(api, upstream)
    alias = {"name": "a", "tool": "api__search", "arguments": {"customer": 5}}
    field, message = assert_rejected(api.post("/aliases", json=alias))
    assert field == "arguments.customer" and "string" in message
