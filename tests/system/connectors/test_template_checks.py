"""Required path variables, undeclared placeholders and registration warnings."""

import json

import pytest

from tests.harness.api import (
    STRING,
    assert_rejected,
    build_object_schema,
    call_tool_ok,
    create_connector,
    post_call,
)
from tests.harness.composite_tools import (
    build_string_schema,
    create_record,
    create_search_connector,
)

OPTIONAL_ID = build_string_schema("id", required=False)
DEFAULT_ID = build_object_schema(id={"type": "string", "default": "main"})


def apply_declarations(api, *declarations, **options):
    items = [{"collection": collection, "body": body} for collection, body in declarations]
    return api.post("/apply", json={"declarations": items, **options})


def overwrite_stored_fields(stack, record, **fields):
    """Write `fields` to the database without validation, as an earlier release could."""
    document = stack.db.records.find_one({"_id": record["id"]})
    text = json.dumps(json.loads(document["text"]) | fields, separators=(",", ":"))

    def write_fields(session):
        counter = stack.db.revision.find_one_and_update(
            {"_id": "records"}, {"$inc": {"revision": 1}}, return_document=True, session=session
        )
        changes = {"text": text, "revision": counter["revision"], "version": record["version"] + 1}
        stack.db.records.update_one({"_id": record["id"]}, {"$set": changes}, session=session)

    with stack.db.client.start_session() as session:
        session.with_transaction(write_fields)


def test_a_whole_segment_variable_is_required(api, upstream):
    url = upstream.url + "/accounts/{@id}"
    create_connector(api, url, request={"method": "DELETE"}, call_variables=OPTIONAL_ID)

    assert assert_rejected(post_call(api)) == ("tool_variables.id", "api__t requires id.")
    assert "cannot be empty" in assert_rejected(post_call(api, variables={"id": ""}))[1]
    assert not upstream.requests
    tool = api.get("/tools/api__t").json()
    assert tool["required_tool_variables"] == tool["call_variables"]["required"] == ["id"]


def test_a_segment_variable_with_a_default_can_be_omitted_but_not_empty(api, upstream):
    create_connector(api, upstream.url + "/accounts/{@id}", call_variables=DEFAULT_ID)
    call_tool_ok(api)
    assert assert_rejected(post_call(api, variables={"id": ""}))[0] == "tool_variables.id"
    assert [request.raw_path for request in upstream.requests] == ["/accounts/main"]


@pytest.mark.parametrize(
    ("path", "variables", "expected"),
    [
        ("/report{@id}", OPTIONAL_ID, "/report"),
        ("/report/{@id}", build_object_schema(id={"type": "string", "default": ""}), "/report/"),
    ],
)
def test_other_path_variables_stay_optional(api, upstream, path, variables, expected):
    create_connector(api, upstream.url + path, call_variables=variables)
    call_tool_ok(api)
    assert upstream.requests[0].raw_path == expected


def test_an_alias_variable_is_required_where_the_target_makes_it_a_segment(api, upstream):
    create_search_connector(api, upstream, http_url=upstream.url + "/customers/{customer}")
    fields = {"arguments": {"customer": "{@id}"}, "call_variables": OPTIONAL_ID}
    assert create_record(api, "aliases", name="a", tool="api__search", **fields)["warnings"] == []
    assert api.get("/tools/alias__a").json()["required_tool_variables"] == ["id"]
    assert assert_rejected(post_call(api, "alias__a", {"query": "x"}))[1] == "alias__a requires id."


@pytest.mark.parametrize(
    ("suffix", "query", "variables", "warning_count"),
    [
        ("/?customer={@id}", {}, OPTIONAL_ID, 1),
        ("/", {"customer": "{@id}"}, OPTIONAL_ID, 1),
        ("/", {"customer": "{@id}"}, build_string_schema("id"), 0),
        ("/", {"customer": "{@id}"}, DEFAULT_ID, 0),
        ("/", {"customer": "c-{@id}"}, OPTIONAL_ID, 0),
        ("/{@id}", {"customer": "{@id}"}, OPTIONAL_ID, 0),
    ],
)
def test_an_optional_query_variable_warns(api, upstream, suffix, query, variables, warning_count):
    url = upstream.url + suffix
    record = create_connector(api, url, request={"query": query}, call_variables=variables)
    assert len(record["warnings"]) == warning_count
    assert all("id is optional" in warning for warning in record["warnings"])
    assert api.patch("/api_connectors/t", json=record).json()["warnings"] == record["warnings"]


def test_apply_returns_warnings_for_connectors_and_aliases(api, upstream):
    target = {
        "name": "t",
        "http_url": upstream.url + "/?region={@id}",
        "parameters": build_string_schema("customer"),
        "call_variables": OPTIONAL_ID,
    }
    alias = {
        "name": "a",
        "tool": "api__t",
        "arguments": {"customer": "{@cid}"},
        "call_variables": build_string_schema("cid", required=False),
    }
    for dry_run, action in (True, "created"), (False, "created"), (False, "unchanged"):
        response = apply_declarations(
            api, ("aliases", alias), ("api_connectors", target), dry_run=dry_run
        )
        alias_change, connector_change = response.json()["data"]
        assert alias_change["action"] == action
        assert "cid is optional" in alias_change["warnings"][0]
        assert "id is optional" in connector_change["warnings"][0]
    assert api.get("/aliases/a").json()["warnings"] == alias_change["warnings"]


@pytest.mark.parametrize(
    "template",
    [
        {"query": {"status": "{status}"}},
        {"query": {"query": "{status}"}},
        {"headers": {"X-Status": "{status}"}},
        {"method": "POST", "body": {"filter": [{"status": "{status}"}]}},
        {"method": "POST", "body": {"query": "{ a }", "variables": {"s": "{status}"}}},
        {"method": "POST", "headers": {"Content-Type": "text/plain"}, "body": "{status}"},
    ],
)
def test_undeclared_argument_placeholder_is_rejected(api, upstream, template):
    body = {"name": "t", "http_url": upstream.url, "request": template}
    field, message = assert_rejected(api.post("/api_connectors", json=body))
    assert field == "request" and "{status}" in message
    assert "{status}" in assert_rejected(apply_declarations(api, ("api_connectors", body)))[1]
    assert (
        create_record(api, "api_connectors", **body, parameters=build_string_schema("status"))[
            "warnings"
        ]
        == []
    )


def test_argument_placeholder_in_an_mcp_header_is_rejected(api, upstream):
    body = {"name": "crm", "url": upstream.url, "headers": {"X-Account": "{account}"}}
    field, message = assert_rejected(api.post("/mcp_servers", json=body))
    assert field == "headers" and "{account}" in message


@pytest.mark.parametrize(
    ("path", "template", "warning_count"),
    [
        ("/graphql", {"body": {"query": "{version}"}}, 0),
        ("/graphql", {"query": {"query": "{version}"}}, 0),
        ("/", {"headers": {"Content-Type": "application/graphql"}, "body": "{version}"}, 0),
        ("/", {"body": {"query": "{version}"}}, 1),
    ],
)
def test_graphql_query_is_not_a_placeholder(api, upstream, path, template, warning_count):
    record = create_connector(api, upstream.url + path, request={"method": "POST"} | template)
    assert len(record["warnings"]) == warning_count
    call_tool_ok(api)
    [request] = upstream.requests
    assert "{version}" in request.query.get("query", request.body.decode())


@pytest.mark.parametrize(
    ("arguments", "placeholder"),
    [
        ({"path": "/files/{@id}/{path}"}, "{path}"),
        ({"path": "/files/{@id}/{query}"}, "{query}"),
        ({"path": "{@id}", "query": "{status}"}, "{status}"),
        ({"path": {"any": ["{@id}", "{status}"]}}, "{status}"),
    ],
)
def test_argument_placeholder_in_an_alias_is_rejected(api, upstream, arguments, placeholder):
    create_connector(api, upstream.url, parameters=build_object_schema(path={}, query=STRING))
    body = {
        "name": "a",
        "tool": "api__t",
        "arguments": arguments,
        "call_variables": build_string_schema("id"),
    }
    field, message = assert_rejected(api.post("/aliases", json=body))
    assert field.startswith("arguments.") and placeholder in message


def test_an_alias_can_fix_graphql_and_other_literal_braces(api, upstream):
    request = {"method": "POST", "body": {"query": "{query}", "a": "{a}", "b": "{b}"}}
    create_connector(
        api, upstream.url, parameters=build_string_schema("query", "a", "b"), request=request
    )
    arguments = {"query": "{version}", "a": "Hello {user}", "b": "{$text}"}
    fields = {"arguments": arguments, "install_values": {"text": {"value": "{b}"}}}
    assert create_record(api, "aliases", name="a", tool="api__t", **fields)["warnings"] == []
    call_tool_ok(api, "alias__a")
    assert upstream.requests[0].json() == arguments | {"b": "{b}"}


def test_stored_undeclared_placeholders_load_with_a_warning(api, stack, upstream):
    record = create_connector(api, upstream.url, parameters=build_string_schema("path"))
    alias = create_record(api, "aliases", name="a", tool="api__t", arguments={"path": "x"})
    overwrite_stored_fields(stack, record, request=record["request"] | {"query": {"s": "{status}"}})
    overwrite_stored_fields(stack, alias, arguments={"path": "/{path}"})

    for path, placeholder in ("/api_connectors/t", "{status}"), ("/aliases/a", "{path}"):
        stored = api.get(path).json()
        [warning] = stored["warnings"]
        assert placeholder in warning
        assert api.patch(path, json=stored).json()["warnings"] == [warning]
        assert assert_rejected(api.patch(path, json={"description": "Changed."}))[1] == warning
    call_tool_ok(api, "alias__a")
    assert dict(upstream.requests[0].query) == {"s": "{status}", "path": "/{path}"}
