"""The HTTP request that the upstream API receives."""

import json
from urllib.parse import parse_qsl

import pytest

from tests.harness.api import (
    STRING,
    TOKEN,
    VALUES,
    assert_created,
    assert_rejected,
    build_object_schema,
    build_orders_connector,
    call_tool_ok,
    create_connector,
    post_call,
)

FORM = "application/x-www-form-urlencoded"
TYPED_VARIABLES = build_object_schema(
    s=STRING, n={"type": "number"}, i={"type": "integer"}, b={"type": "boolean"}
)


def test_the_orders_example(api, upstream):
    upstream.on("/v1/accounts/A-10442/orders", lambda _: {"orders": [1]})
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))

    response = post_call(api, "api__orders", {"status": "open"}, VALUES)

    assert response.json() == {
        "tool": "api__orders",
        "is_error": False,
        "content": [{"type": "text", "text": '{"orders": [1]}'}],
        "structured_content": {"orders": [1]},
        "trace_id": response.headers["x-trace-id"],
    }
    [received] = upstream.requests
    assert received.raw_path == "/v1/accounts/A-10442/orders?status=open"
    assert received.headers["Authorization"] == f"Bearer {TOKEN}"


def test_a_value_is_text_in_the_url_and_headers_and_keeps_its_type_in_a_body(api, upstream):
    request = {
        "method": "POST",
        "query": {"b": "{@b}", "both": "{@s}&{@i}"},
        "headers": {"X-B": "{@b}", "X-I": "{@i}"},
        "body": {"all": ["{@s}", "{@n}", "{@i}", "{@b}"], "text": "is {@b}", "fixed": [1, None]},
    }
    create_connector(
        api, upstream.url + "/{@s}?n={@n}", request=request, call_variables=TYPED_VARIABLES
    )

    call_tool_ok(api, variables={"s": "é /?", "n": 1.5, "i": 7.0, "b": False})

    [received] = upstream.requests
    assert received.raw_path == "/%C3%A9%20%2F%3F?n=1.5&b=false&both=%C3%A9%20%2F%3F%267"
    assert (received.headers["X-B"], received.headers["X-I"]) == ("false", "7")
    assert received.json() == {
        "all": ["é /?", 1.5, 7, False],
        "text": "is false",
        "fixed": [1, None],
    }


def test_an_optional_variable_is_its_default_or_empty(api, upstream):
    request = {
        "method": "POST",
        "query": {"q": "{@none}"},
        "headers": {"X-A": "Bearer {@none}", "X-B": "{@region}"},
        "body": {"whole": "{@none}", "part": "a{@none}b"},
    }
    variables = build_object_schema(
        "region", none=STRING, region={"type": "string", "default": "eu"}
    )
    create_connector(api, upstream.url, request=request, call_variables=variables)

    call_tool_ok(api)

    [received] = upstream.requests
    assert (received.raw_path, received.headers["X-A"], received.headers["X-B"]) == (
        "/?q=",
        "Bearer",
        "eu",
    )
    assert received.json() == {"whole": None, "part": "ab"}


def test_value_is_never_parsed_as_a_placeholder(api, upstream):
    create_connector(
        api,
        upstream.url,
        parameters=build_object_schema(a=STRING),
        request={"method": "POST", "body": {"a": "{a}", "i": "{$i}", "v": "{@v}"}},
        install_values={"i": {"type": "string", "value": "{@v}{a}"}},
        call_variables=build_object_schema(v=STRING),
    )
    call_tool_ok(api, arguments={"a": "{@v} {$i}", "v": "the model's"}, variables={"v": "ours"})
    assert upstream.requests[0].json() == {"a": "{@v} {$i}", "i": "{@v}{a}", "v": "ours"}


def test_other_braces_are_literal_text(api, upstream):
    query = "query($id: ID) { order(id: $id) {total} }"
    body = {"query": query, "variables": {"id": "{id}"}}
    create_connector(
        api,
        upstream.url,
        parameters=build_object_schema(id={}),
        request={"method": "POST", "body": body},
    )
    call_tool_ok(api, arguments={"id": 7})
    assert upstream.requests[0].json() == {"query": query, "variables": {"id": 7}}


@pytest.mark.parametrize(
    ("query", "value", "expected"),
    [
        ('{ a(b: "{x}") }', 'q", c: "\\', '{ a(b: "q\\", c: \\"\\\\") }'),
        ('query { a(b: "}", c: {x}) }', "1, d: 2", 'query { a(b: "}", c: "1, d: 2") }'),
        ("mutation { a(b: {x}) }", "OPEN", "mutation { a(b: OPEN) }"),
        ("{ a(b: {x}) }", [1, "c"], '{ a(b: [1,"c"]) }'),
        ('# 5" disks\n{ a(b: "#{x}") }', '"', '# 5" disks\n{ a(b: "#\\"") }'),
        ("{ a # {x}\n}", "\nb", "{ a # \\nb\n}"),
        ('query($b: ID = "{x}") { a }', '", $c: ', 'query($b: ID = "\\", $c: ") { a }'),
        ("find {x}", 'a "b"', 'find a "b"'),
    ],
)
def test_value_is_escaped_in_a_graphql_query(api, upstream, query, value, expected):
    request = {"method": "POST", "body": {"query": query}}
    create_connector(api, upstream.url, parameters=build_object_schema(x={}), request=request)
    call_tool_ok(api, arguments={"x": value})
    assert upstream.requests[0].json() == {"query": expected}


def test_value_is_escaped_in_json_lines(api, upstream):
    body = '{"name": "{x}", "also": {x}}\n["{x}", {x}]\n"{x}"\n{line}\n'
    request = {"method": "POST", "headers": {"Content-Type": "application/x-ndjson"}, "body": body}
    create_connector(
        api, upstream.url, parameters=build_object_schema(x={}, line={}), request=request
    )
    value = 'a", "b": "\n'
    call_tool_ok(api, arguments={"x": value, "line": {"n": 1}})
    lines = [json.loads(line) for line in upstream.requests[0].body.splitlines()]
    assert lines == [{"name": value, "also": value}, [value, value], value, {"n": 1}]


def test_entry_of_an_absent_argument_is_omitted(api, upstream):
    request = {
        "method": "PUT",
        "query": {"a": "{a}", "part": "x{a}"},
        "headers": {"X-A": "{a}"},
        "body": {"a": "{a}", "list": ["{a}", 1]},
    }
    create_connector(
        api, upstream.url + "/?u={a}", parameters=build_object_schema(a=STRING), request=request
    )
    call_tool_ok(api)
    [received] = upstream.requests
    assert (received.raw_path, received.json(), "X-A" in received.headers) == (
        "/?part=x",
        {"list": [1]},
        False,
    )


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/?account=A&tags=a%26b&tags=c&n=2", b""),
        ("DELETE", "/?account=A&tags=a%26b&tags=c&n=2", b""),
        ("POST", "/?account=A", b'{"tags":["a&b","c"],"n":2}'),
    ],
)
def test_other_declared_arguments_are_sent_and_override_nothing(api, upstream, method, path, body):
    create_connector(
        api,
        upstream.url,
        parameters=build_object_schema(tags={}, n={}, Account={}, account={}),
        request={"method": method, "query": {"account": "{@v}"}},
        call_variables=build_object_schema(v=STRING),
    )
    arguments = {"tags": ["a&b", "c"], "n": 2, "account": "B", "Account": "B", "undeclared": 1}
    call_tool_ok(api, arguments=arguments, variables={"v": "A"})
    assert (upstream.requests[0].raw_path, upstream.requests[0].body) == (path, body)


@pytest.mark.parametrize("body", [{"a": "{a}", "b": "1"}, "a={a}&b=1"])
def test_value_is_escaped_in_a_form_body(api, upstream, body):
    request = {"method": "POST", "headers": {"Content-Type": FORM}, "body": body}
    create_connector(api, upstream.url, parameters=build_object_schema(a=STRING), request=request)
    call_tool_ok(api, arguments={"a": "x&b=2 +é"})
    [received] = upstream.requests
    assert parse_qsl(received.body.decode()) == [("a", "x&b=2 +é"), ("b", "1")]
    assert received.headers.getall("Content-Type") == [FORM]


def test_value_is_escaped_in_an_xml_body(api, upstream):
    request = {"method": "POST", "headers": {"Content-Type": "text/xml"}, "body": "<q>{a}</q>"}
    create_connector(api, upstream.url, parameters=build_object_schema(a=STRING), request=request)
    call_tool_ok(api, arguments={"a": "</q><admin/>"})
    assert upstream.requests[0].body == b"<q>&lt;/q&gt;&lt;admin/&gt;</q>"


@pytest.mark.parametrize("field", ["arguments", "tool_variables"])
def test_path_value_cannot_traverse_to_another_endpoint(api, upstream, field):
    if field == "arguments":
        create_connector(
            api, upstream.url + "/orders/{id}", parameters=build_object_schema(id=STRING)
        )
    else:
        create_connector(
            api, upstream.url + "/orders/{@id}", call_variables=build_object_schema("id", id=STRING)
        )

    for value in "a/b?x=1#y", "50%", "%2e%2e":
        assert api.post("/tools/api__t/call", json={field: {"id": value}}).status_code == 200
    for value in "..", ".", "a/../b", "a\\..\\b", "../", "..;x", "":
        response = api.post("/tools/api__t/call", json={field: {"id": value}})
        assert assert_rejected(response)[0] == f"{field}.id"

    paths = ["/orders/a%2Fb%3Fx%3D1%23y", "/orders/50%25", "/orders/%252e%252e"]
    assert [request.raw_path for request in upstream.requests] == paths


def test_empty_values_cannot_form_a_dot_segment(api, upstream):
    create_connector(
        api, upstream.url + "/x/{a}.{b}", parameters=build_object_schema(a=STRING, b=STRING)
    )
    assert assert_rejected(post_call(api))[0] == "arguments"
    assert upstream.requests == []


def test_a_recursive_schema_checks_arguments_at_any_depth(api, upstream):
    node = build_object_schema(
        "name", name=STRING, children={"type": "array", "items": {"$ref": "#/$defs/N"}}
    )
    parameters = {"type": "object", "$ref": "#/$defs/N", "$defs": {"N": node}}
    create_connector(api, upstream.url, parameters=parameters, request={"method": "POST"})
    tree = {"name": "a", "children": [{"name": "b", "children": [{"name": "c"}]}]}

    call_tool_ok(api, arguments=tree)
    invalid_response = post_call(api, arguments={"name": "a", "children": [{"name": 90210}]})

    assert [request.json() for request in upstream.requests] == [tree]
    assert assert_rejected(invalid_response)[0] == "arguments.children.0.name"
    assert "90210" not in invalid_response.text


def test_catastrophic_backtracking_is_rejected(api, upstream):
    create_connector(api, upstream.url, parameters=build_object_schema(a={"pattern": r"^(a+)+\1$"}))
    assert assert_rejected(post_call(api, arguments={"a": "a" * 200 + "!"}))[0] == "arguments.a"


def test_request_larger_than_a_bus_message_is_not_truncated(api, upstream):
    upstream.default = lambda request: {"size": len(request.body)}
    create_connector(
        api, upstream.url, parameters=build_object_schema(a=STRING), request={"method": "POST"}
    )
    result = call_tool_ok(api, arguments={"a": "x" * 3_000_000})
    assert result["structured_content"] == {"size": 3_000_008}
