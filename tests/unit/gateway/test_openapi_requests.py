"""The requests that imported operations send."""

import email.policy
import json
from urllib.parse import unquote

import pytest

from sidelane_core.errors import ServiceError
from sidelane_core.limits import Limits
from sidelane_gateway.declarations.openapi_import.converter import OperationConverter
from sidelane_gateway.declarations.openapi_import.document import OpenApiDocument
from sidelane_gateway.declarations.openapi_import.request import ImportRequest
from sidelane_validation.connector import ApiConnector

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
STRING = {"type": "string"}
STRINGS = {"type": "array", "items": STRING}
OPENAPI = {"openapi": "3.0.3", "servers": [{"url": "https://api.example"}]}
SWAGGER = {"swagger": "2.0", "host": "api.example", "basePath": "/"}


def build_draft(operation, label="post /x", root=OPENAPI, max_bytes=2**20, **options):
    method, path = label.split()
    document = OpenApiDocument(root | {"paths": {path: {method: operation}}})
    converter = OperationConverter(document, ImportRequest(document=None, **options), max_bytes)
    return converter.build_draft(*document.iter_operations())


def build_connector(*args, **options):
    draft = build_draft(*args, **options)
    assert draft.reason is None
    connector = ApiConnector(name=draft.name, **draft.fields)
    connector.check_rules(Limits())
    return connector


def render_request(connector, arguments, **variables):
    assert connector.compiled.parameters.is_valid(arguments)
    return connector.compiled.render_request({"argument": arguments, "variable": variables})


def render_target(connector, arguments, **variables):
    url = render_request(connector, arguments, **variables).url
    return unquote(url.removeprefix("https://api.example"))


def make_parameter(name, schema, location="query", **fields):
    return {"name": name, "in": location, "schema": schema, **fields}


def make_body_operation(media_type, schema, **media):
    return {"requestBody": {"content": {media_type: {"schema": schema, **media}}}}


def parse_parts(request):
    source = f"Content-Type: {dict(request.headers)['Content-Type']}\r\n\r\n".encode()
    message = email.message_from_bytes(source + request.body, policy=email.policy.HTTP)
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part["content-type"],
            part.get_payload(decode=True),
        )
        for part in message.iter_parts()
    ]


@pytest.mark.parametrize(
    ("fields", "schema", "value", "expected_query"),
    [
        ({}, STRINGS, ["a", "b"], "p=a&p=b"),
        ({"explode": False}, STRINGS, ["a", "b"], "p=a,b"),
        ({"style": "pipeDelimited"}, STRINGS, ["a", "b"], "p=a|b"),
        ({"style": "spaceDelimited"}, STRINGS, ["a", "b"], "p=a b"),
        ({"style": "deepObject"}, STRINGS, ["a", "b"], "p[]=a&p[]=b"),
        ({"style": "deepObject"}, {"type": "object"}, {"a": {"b": 1}}, "p[a][b]=1"),
        ({"style": "deepObject"}, {"type": "array"}, [{"a": 1}, {"a": 2}], "p[0][a]=1&p[1][a]=2"),
        ({"explode": False}, {"type": "object"}, {"a": 1, "b": True}, "p=a,1,b,true"),
        ({}, {"type": "object"}, {"a": 1, "b": [2, 3]}, "a=1&b=2&b=3"),
        ({"content": {"application/json": {"schema": STRINGS}}}, {}, ["a"], 'p=["a"]'),
        ({"in": "querystring", "content": {FORM: {}}}, {}, {"a": 1}, "a=1"),
    ],
)
def test_query_styles(fields, schema, value, expected_query):
    operation = {"parameters": [make_parameter("p", schema, **fields)]}
    connector = build_connector(operation, "get /x")
    assert render_target(connector, {"p": value}) == f"/x?{expected_query}"
    assert render_target(connector, {"p": None}) == render_target(connector, {}) == "/x"


@pytest.mark.parametrize(
    ("style", "expected_path"), [("simple", "/a,b"), ("label", "/.a,b"), ("matrix", "/;p=a,b")]
)
def test_path_styles(style, expected_path):
    operation = {"parameters": [make_parameter("p", STRINGS, "path", style=style)]}
    assert render_target(build_connector(operation, "get /{p}"), {"p": ["a", "b"]}) == expected_path


@pytest.mark.parametrize("items", [[], [""], [".."]])
def test_list_in_the_path_cannot_select_another_endpoint(items):
    operation = {"parameters": [make_parameter("ids", STRINGS, "path")]}
    with pytest.raises(ServiceError, match="ids is sent in the path"):
        render_request(build_connector(operation, "delete /orders/{ids}"), {"ids": items})


@pytest.mark.parametrize("key", ["account_id", "Account.Id", "account_id[]", "account"])
def test_expanded_argument_cannot_replace_a_variable(key):
    parameters = [make_parameter("account_id", STRING), make_parameter("rest", {"type": "object"})]
    connector = build_connector({"parameters": parameters}, variables={"account_id": "account"})
    with pytest.raises(ServiceError, match="rest has a key that the connector sets"):
        render_request(connector, {"rest": {key: "B"}}, account="A")


def test_expansion_is_bounded():
    operation = {"parameters": [make_parameter("p", {"type": "object"}, style="deepObject")]}
    with pytest.raises(ServiceError, match="expands to more than"):
        render_request(build_connector(operation), {"p": {"k" * 100_000: [0] * 100_000}})


def test_nested_form_fields_use_brackets():
    schema = {"properties": {"labels": {"type": "object"}, "include": STRINGS, "note": STRING}}
    encoding = {name: {"style": "deepObject", "explode": True} for name in ("labels", "include")}
    connector = build_connector(make_body_operation(FORM, schema, encoding=encoding))
    arguments = {"labels": {"tier": "gold"}, "include": ["cards"], "note": None}
    body = render_request(connector, arguments).body
    assert unquote(body) == "labels[tier]=gold&include[]=cards"


@pytest.mark.parametrize("label", ["post /x", "put /x", "delete /x"])
@pytest.mark.parametrize(
    "operation", [{}, make_body_operation(FORM, {"properties": {}, "additionalProperties": False})]
)
def test_operation_without_body_fields_sends_no_body(label, operation):
    request = render_request(build_connector(operation, label), {})
    assert (request.headers, request.body) == ([], None)


def test_colliding_names_can_be_told_apart():
    parameters = [make_parameter(name, STRING) for name in ("Sent", "Sent<", "Sent>", "$Sent")]
    connector = build_connector({"parameters": parameters})
    arguments = connector.parameters["properties"]
    assert list(arguments) == ["Sent", "Sent_lt", "Sent_gt", "Sent_2"]
    assert arguments["Sent_2"]["description"] == "Sent as `$Sent` in the query."
    assert render_target(connector, {"Sent_lt": "1"}) == "/x?Sent<=1"


def test_delimited_list_keeps_its_enum_and_description():
    schema = {"type": "array", "description": "Kinds.", "items": {"enum": ["book", "film"]}}
    connector = build_connector({"parameters": [make_parameter("kinds", schema, explode=False)]})
    assert connector.parameters["properties"]["kinds"]["description"] == "Kinds."
    assert not connector.compiled.parameters.is_valid({"kinds": ["bogus"]})


def test_default_is_sent_only_for_a_required_parameter_outside_the_path():
    schema = STRING | {"default": "1"}
    parameters = [
        make_parameter("version", schema, required=True),
        make_parameter("page", schema),
        make_parameter("id", schema, "path"),
    ]
    connector = build_connector({"parameters": parameters}, "delete /{id}")
    assert connector.parameters["required"] == ["id"]
    assert render_target(connector, {"id": "7"}) == "/7?version=1"
    assert render_target(connector, {"id": "7", "version": "2"}) == "/7?version=2"


@pytest.mark.parametrize("media_type", ["application/json", "application/x-amz-json-1.1"])
def test_optional_body_with_a_required_field_is_split(media_type):
    schema = {"properties": {"title": STRING, "body": STRING}, "required": ["title"]}
    connector = build_connector(make_body_operation(media_type, schema))
    request = render_request(connector, {"title": "T"})
    assert connector.parameters["required"] == ["title"]
    assert json.loads(request.body) == {"title": "T"}
    assert request.headers == [("Content-Type", media_type)]


def test_multipart_body_has_text_json_files_and_variables():
    files = {"type": "array", "items": {"type": "string", "format": "binary"}}
    fields = {"owner": STRING, "note": STRING, "meta": {"type": "object"}, "files": files}
    operation = make_body_operation(MULTIPART, {"properties": fields})
    connector = build_connector(operation, variables={"owner": "owner"})
    uploads = [
        {"filename": 'a"\r\n.txt', "text": "é", "content_type": "text/plain"},
        {"base64": "AP8"},
    ]
    request = render_request(
        connector, {"note": "--", "meta": {"a": 1}, "files": uploads}, owner="A"
    )
    assert parse_parts(request) == [
        ("owner", None, None, b"A"),
        ("note", None, None, b"--"),
        ("meta", None, "application/json", b'{"a":1}'),
        ("files", "a%22%0D%0A.txt", "text/plain", "é".encode()),
        ("files", "files", "application/octet-stream", b"\x00\xff"),
    ]


@pytest.mark.parametrize(
    ("file", "expected_text"),
    [
        ({"base64": "not base64!"}, "not base64"),
        ({"text": "a", "base64": "YQ=="}, "exactly one"),
        ({"text": "a", "content_type": "a\r\nB: c"}, "printable ASCII"),
    ],
)
def test_invalid_file_is_rejected(file, expected_text):
    with pytest.raises(ServiceError, match=expected_text):
        render_request(build_connector(make_body_operation("image/*", {})), {"body": file})


def test_binary_body_is_sent_as_bytes():
    connector = build_connector(make_body_operation("image/*", {}))
    request = render_request(connector, {"body": {"base64": "AP8=", "content_type": "image/png"}})
    assert (request.headers, request.body) == ([("Content-Type", "image/png")], b"\x00\xff")


def test_swagger_parameters_form_and_security_prefix():
    parameters = [
        {"name": "ids", "in": "query", **STRINGS},
        {"name": "tag", "in": "query", "collectionFormat": "multi", **STRINGS},
        {"name": "sizes", "in": "formData", "collectionFormat": "pipes", **STRINGS},
        {"name": "photo", "in": "formData", "type": "file", "required": True},
    ]
    schemes = {"key": {"type": "apiKey", "in": "header", "name": "Authorization"}}
    connector = build_connector(
        {"parameters": parameters},
        root=SWAGGER | {"basePath": "/v1", "securityDefinitions": schemes},
        security={"key": {"name": "token", "prefix": "token "}},
    )
    arguments = {name: ["a", "b"] for name in ("ids", "tag", "sizes")} | {"photo": {"text": "x"}}
    request = render_request(connector, arguments, token="T")
    assert request.url == "https://api.example/v1/x?ids=a%2Cb&tag=a&tag=b"
    assert ("Authorization", "token T") in request.headers
    assert [part[3] for part in parse_parts(request)] == [b"a|b", b"x"]


def test_openapi_3_2_query_method():
    operation = make_body_operation("application/json", {"properties": {"q": STRING}})
    connector = build_connector(operation, "query /x", OPENAPI | {"openapi": "3.2.0"})
    assert connector.request.method == "QUERY"
    assert render_request(connector, {"q": "a"}).body == b'{"q":"a"}'


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("pattern", "(unclosed"),
        ("pattern", 5),
        ("type", "text"),
        ("minLength", "3"),
        ("multipleOf", 0),
        ("enum", [[1]]),
        ("items", [STRING]),
        ("patternProperties", {"(": {}}),
        ("$ref", "#/components/schemas/Absent"),
        ("$ref", "other.yaml#/Name"),
    ],
)
def test_unusable_keyword_costs_only_that_constraint(keyword, value):
    schema = {"properties": {"a": STRING | {"maxLength": 2, keyword: value}}}
    operation = make_body_operation("application/json", schema)
    (warning,) = build_draft(operation).warnings
    parameters = build_connector(operation).compiled.parameters
    assert (value if keyword == "$ref" else keyword) in warning
    assert parameters.is_valid({"a": "ab"}) and not parameters.is_valid({"a": "abc"})


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (STRING | {"pattern": "/^[a-z]+$/i"}, "Ab", "1"),
        (STRING | {"enum": [1, True]}, "true", "2"),
        (STRINGS | {"enum": ["a"]}, ["a"], ["b"]),
    ],
)
def test_common_schema_mistakes_are_repaired(schema, valid, invalid):
    parameters = build_connector({"parameters": [make_parameter("p", schema)]}).compiled.parameters
    assert parameters.is_valid({"p": valid}) and not parameters.is_valid({"p": invalid})


def test_oversized_schemas_are_truncated_but_still_searched_for_variables():
    definitions = {
        f"L{n}": {"properties": {"next": {"$ref": f"#/components/schemas/L{n + 1}"}}}
        for n in range(50)
    } | {"L50": {"properties": {"account": STRING}}}
    operation = make_body_operation("application/json", definitions["L0"])
    options = {"root": OPENAPI | {"components": {"schemas": definitions}}, "max_bytes": 1000}
    assert len(build_connector(operation, **options).parameters["$defs"]) < 20
    assert "deepest accept any value" in build_draft(operation, **options).warnings[0]
    draft = build_draft(operation, variables={"account": "a"}, **options)
    assert "a model could set it" in draft.reason


def test_array_body_with_stray_properties_stays_an_array():
    schema = {"type": "array", "properties": {"a": STRING}}
    connector = build_connector(make_body_operation("application/json", schema))
    assert render_request(connector, {"body": [1]}).body == b"[1]"


@pytest.mark.parametrize("extra_keywords", [{}, {"anyOf": [{"required": ["name"]}]}])
def test_value_may_match_several_one_of_branches(extra_keywords):
    branches = [{"type": "object", "properties": {name: STRING}} for name in ("name", "email")]
    operation = make_body_operation("application/json", {"oneOf": branches} | extra_keywords)
    parameters = build_connector(operation).compiled.parameters
    assert parameters.is_valid({"body": {"name": "Ada"}})
    assert not parameters.is_valid({"body": {"name": 1, "email": 1}})


def test_one_of_required_properties_stays_exclusive():
    schema = {"oneOf": [{"required": ["id"]}, {"required": ["email"]}]}
    connector = build_connector(make_body_operation("application/json", schema))
    assert connector.compiled.parameters.is_valid({"body": {"id": 1}})
    assert not connector.compiled.parameters.is_valid({"body": {"id": 1, "email": "a"}})


def test_null_form_field_is_omitted_if_imported_and_empty_if_declared():
    schema = {"type": "object", "properties": {"name": STRING, "note": STRING}}
    imported = build_connector(make_body_operation(FORM, schema))
    declared = ApiConnector(**imported.model_dump(exclude={"argument_options"}))
    arguments = {"name": "a", "note": None}
    assert render_request(imported, arguments).body == b"name=a"
    assert render_request(declared, arguments).body == b"name=a&note="
