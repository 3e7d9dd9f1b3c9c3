import pytest

from tests.harness.api import (
    SECRET,
    STRING,
    assert_created,
    assert_rejected,
    build_object_schema,
    build_orders_connector,
    create_connector,
)

URL = "https://api.example.com"
V = {"call_variables": build_object_schema(v=STRING)}
S = {"call_variables": build_object_schema(v=SECRET)}
A = {"parameters": build_object_schema(a=STRING)}
IN_HEADER = {"request": {"headers": {"X-V": "{@v}"}}}
PLAIN_INSTALL_VALUE = {"install_values": {"i": {"type": "string", "value": "acme"}}}
SECRET_INSTALL_VALUE = {"install_values": {"i": {"type": "secret", "value": "fake-key-0001"}}}
BEARER = {"auth": {"type": "bearer", "token": "fake-key-0001"}}


def build_variable_fields(**variable):
    return {"call_variables": build_object_schema(v=variable), **IN_HEADER}


def build_post_fields(body, content_type=None):
    headers = {"Content-Type": content_type} if content_type else {}
    return {"request": {"method": "POST", "body": body, "headers": headers}}


INVALID_DECLARATIONS = {
    "call_variables": {
        "undeclared": IN_HEADER,
        "unused": V,
        "in the scheme": {"http_url": "{@v}://api.example.com/", **V},
        "in the host": {"http_url": "https://{@v}.example.com/", **V},
        "right after the host": {"http_url": URL + "{@v}", **V},
        "in the port": {"http_url": URL + ":{@v}/", **V},
        "in the fragment": {"http_url": URL + "/#{@v}", **V},
        "in a key of the URL": {"http_url": URL + "/?{@v}=1", **V},
        "in a query key": {"request": {"query": {"{@v}": "1"}}, **V},
        "in a header's name": {"request": {"headers": {"{@v}": "1"}}, **V},
        "in a body key": {**build_post_fields({"a": [{"{@v}": 1}]}), **V},
        "also an argument": {"parameters": build_object_schema(v=STRING), **V, **IN_HEADER},
        "also an install value": {"install_values": {"v": {"value": "x"}}, **V, **IN_HEADER},
        "secret in the path": {"http_url": URL + "/{@v}", **S},
        "secret in the URL's query": {"http_url": URL + "/?t={@v}", **S},
        "secret in a query value": {"request": {"query": {"t": "x{@v}"}}, **S},
        "secret with a default": build_variable_fields(**SECRET, default="x"),
        "secret with an enum": build_variable_fields(**SECRET, enum=["x"]),
        "secret number": build_variable_fields(type="number", **{"x-secret": True}),
        "nested type": build_variable_fields(type="object"),
        "default of another type": build_variable_fields(type="integer", default="7"),
        "default outside the enum": build_variable_fields(**STRING, enum=["a"], default="b"),
        "default invalid for its location": build_variable_fields(**STRING, default="a\nb"),
        "keyword that is not enforced": build_variable_fields(**STRING, pattern="^a$"),
        "capital in a name": {
            "call_variables": build_object_schema(V=STRING),
            "http_url": URL + "/{@V}",
        },
        "name begins with _": {
            "call_variables": build_object_schema(_v=STRING),
            "http_url": URL + "/{@_v}",
        },
        "requires the undeclared": {
            "call_variables": build_object_schema("w", v=STRING),
            **IN_HEADER,
        },
    },
    "http_url": {
        "argument in the host": {"http_url": "https://{a}.example.com/", **A},
        "install value in the host": {
            "http_url": "https://{$i}.example.com/",
            **PLAIN_INSTALL_VALUE,
        },
        "placeholder in the user": {"http_url": "https://{a}@example.com/", **A},
        "password in the URL": {"http_url": "https://me:pw@example.com/"},
        "undeclared placeholder": {"http_url": URL + "/{id}"},
        "other scheme": {"http_url": "file:///etc/passwd"},
        "no scheme": {"http_url": "api.example.com/x"},
        "bad port": {"http_url": URL + ":99999/"},
        "dot segment": {"http_url": URL + "/a/%2e%2e/b"},
    },
    "install_values": {
        "missing": {"http_url": URL + "/{$i}"},
        "secret in the path": {"http_url": URL + "/{$i}", **SECRET_INSTALL_VALUE},
        "secret in the query": {"request": {"query": {"k": "{$i}"}}, **SECRET_INSTALL_VALUE},
        "nothing to keep": {"install_values": {"i": {"$keep": True}}},
        "wrong type": {"install_values": {"i": {"type": "integer", "value": "7"}}},
    },
    "request": {
        **{
            name: {"request": {"headers": {name: "x"}}}
            for name in (
                "cookie",
                "Proxy-Authorization",
                "HOST",
                "Content-Length",
                "Mcp-Name",
                "a b",
            )
        },
        "Authorization beside auth": {"request": {"headers": {"authorization": "x"}}, **BEARER},
        "the header of auth": {
            "request": {"headers": {"x-key": "x"}},
            "auth": {"type": "api_key", "header": "X-Key", "value": "fake-key-0001"},
        },
        "newline in a header": {"request": {"headers": {"X-A": "a\r\nX-B: b"}}},
        "GET with a body": {"request": {"body": {"a": 1}}},
        "JSON in a string": build_post_fields('{"a": 1}'),
        "multipart/mixed": build_post_fields({"a": 1}, "multipart/mixed"),
        "multipart string": build_post_fields("a", "multipart/form-data"),
    },
    "auth": {
        "unknown type": {"auth": {"type": "fake-key-0001"}},
        "no token": {"auth": {"type": "bearer"}},
        "newline in the token": {"auth": {"type": "bearer", "token": "fake-key-0001\n"}},
        "key in a cookie": {"auth": {"type": "api_key", "header": "Cookie", "value": "x"}},
    },
    "parameters": {
        "not an object": {"parameters": {"type": "string"}},
        "not a schema": {"parameters": {"allOf": 3}},
        "bad pattern": {"parameters": build_object_schema(a={"pattern": "("})},
    },
    "timeout_seconds": {"zero": {"timeout_seconds": 0}, "a day": {"timeout_seconds": 86400}},
    "name": {"slash": {"name": "a/b"}},
    "call_variable": {"misspelt field": {"call_variable": {}}},
}


@pytest.fixture(scope="module")
def manager(stack):
    return stack.create_organization_client()


@pytest.mark.parametrize(
    ("field", "changes"),
    [
        pytest.param(field, changes, id=f"{field}: {name}")
        for field, cases in INVALID_DECLARATIONS.items()
        for name, changes in cases.items()
    ],
)
def test_invalid_declaration_is_rejected_by_field_and_not_stored(manager, field, changes):
    response = manager.post("/api_connectors", json={"name": "t", "http_url": URL, **changes})
    assert assert_rejected(response)[0] == field
    assert "fake-key-0001" not in response.text
    assert manager.get("/api_connectors").json()["data"] == []


def test_remote_reference_is_rejected_and_never_fetched(api, upstream):
    body = {
        "name": "t",
        "http_url": URL,
        "parameters": build_object_schema(a={"$ref": upstream.url + "/s"}),
    }
    assert assert_rejected(api.post("/api_connectors", json=body))[0] == "parameters"
    assert upstream.requests == []


def test_schema_is_stored_unchanged(api):
    parameters = {
        "$id": "urn:example:tree",
        "type": "object",
        "properties": {"a.b": {"$ref": "#/$defs/Big"}, "$id": True},
        "$defs": {"Big": {"type": "integer", "maximum": 10**30}},
    }
    create_connector(api, URL, parameters=parameters)
    assert api.get("/api_connectors/t").json()["parameters"] == parameters
    assert api.get("/tools").json()["data"][0]["parameters"] == parameters


def test_patch_replaces_an_entire_field_and_creates_a_version(api):
    first = assert_created(api.post("/api_connectors", json=build_orders_connector(URL)))
    only_account = build_object_schema("account_id", account_id=STRING)
    patch = {"call_variables": only_account}
    assert assert_rejected(api.patch("/api_connectors/orders", json=patch))[0] == "call_variables"

    second = api.patch("/api_connectors/orders", json=patch | {"request": None}).json()

    assert (second["id"], second["version"]) == (first["id"], 2)
    assert second["call_variables"] == only_account
    assert second["description"] == first["description"]
    versions = api.get("/api_connectors/orders/versions").json()["data"]
    assert [(v["version"], v["call_variables"]) for v in versions] == [
        (2, only_account),
        (1, first["call_variables"]),
    ]


def test_tool_list_excludes_variables_from_parameters(api):
    assert_created(api.post("/api_connectors", json=build_orders_connector(URL)))
    [tool] = api.get("/tools").json()["data"]
    assert tool["name"] == "api__orders"
    assert list(tool["parameters"]["properties"]) == ["status"]
    assert tool["required_tool_variables"] == ["account_id", "customer_token"]
    assert tool["call_variables"]["properties"]["customer_token"] == SECRET
