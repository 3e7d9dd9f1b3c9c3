import json
from pathlib import Path

import pytest

from tests.harness.api import assert_created, assert_rejected, call_tool_ok, post_call

SHOP_DOCUMENT = (Path(__file__).parents[2] / "harness/fakes/shop.yaml").read_text()
IMPORT_OPTIONS = {"variables": {"accountId": "account"}, "security": {"customer": "token"}}
VALUES = {"account": "A-1", "token": "a-long-secret"}


def post_import(api, document=SHOP_DOCUMENT, **options):
    return api.post("/api_connectors/import", json={"document": document} | options)


def make_document(**operation):
    servers = [{"url": "https://api.example"}]
    return {"openapi": "3.1.0", "servers": servers, "paths": {"/x": {"post": operation}}}


def test_preview_stores_nothing_and_reports_skipped_operations(api):
    report = post_import(api, preview=True, **IMPORT_OPTIONS).json()
    first = report["imported"][0]
    assert [entry["name"] for entry in report["imported"]] == [
        "listOrders",
        "createOrder",
        "post_login",
        "upload",
    ]
    assert first["connector"]["http_url"] == "https://eu.shop.example/v1/accounts/{@account}/orders"
    assert "account" not in json.dumps(first["connector"]["parameters"]).lower()
    assert "theme goes in a cookie" in first["warnings"][0]
    reasons = {entry["operation"]: entry["reason"] for entry in report["skipped"]}
    assert "another file" in reasons["GET /elsewhere"]
    assert api.get("/api_connectors").json()["data"] == []


def test_imported_tools_send_what_the_document_describes(api, upstream):
    assert_created(post_import(api, base_url=upstream.url + "/", **IMPORT_OPTIONS))
    listing = {
        "country": "NO",
        "tag": ["a", "b"],
        "fields": ["x", "y"],
        "top": 5,
        "filter_state": "new",
    }
    call_tool_ok(api, "api__listOrders", listing | {"X-Request-Id": "r1"}, VALUES)
    lines = [{"parts": [{"count": 2}]}]
    call_tool_ok(api, "api__createOrder", {"type": "T", "note": None, "lines": lines}, VALUES)
    call_tool_ok(api, "api__post_login", {"user": "a b"})

    list_request, create_request, login_request = upstream.requests
    query = "country=NO&tag=a&tag=b&fields=x%2Cy&%24top=5&filter%5Bstate%5D=new"
    assert list_request.raw_path == f"/accounts/A-1/orders?{query}"
    assert list_request.headers["authorization"] == "Bearer a-long-secret"
    assert list_request.headers["x-request-id"] == "r1"
    assert create_request.json() == {
        "account_id": "A-1",
        "@type": "T",
        "note": None,
        "lines": lines,
    }
    assert login_request.body == b"user=a%20b" and "authorization" not in login_request.headers
    for tool, invalid_arguments in [
        ("listOrders", {"top": 0}),
        ("createOrder", {"lines": [{"parts": [{"count": "2"}]}]}),
        ("createOrder", {"lines": [], "account_id": "B-2"}),
    ]:
        assert post_call(api, f"api__{tool}", invalid_arguments, VALUES).status_code == 422


def test_an_import_does_not_overwrite_another(api):
    assert_created(post_import(api, operations=["list*"]))
    report = assert_created(post_import(api, name="other", operations=["* /accounts/*"]))
    assert [entry["name"] for entry in report["imported"]] == ["createOrder"]
    assert "name already" in report["skipped"][0]["reason"]


@pytest.mark.parametrize(
    ("document", "options", "field", "expected_text"),
    [
        ("https://api.example/openapi.json", {}, "document", "not a URL"),
        ({"swagger": "1.2"}, {}, "document", "a swagger field of 2.0"),
        (" \n", {}, "document", "is empty"),
        ("openapi:\xa03.1.0\npaths: {}", {}, "document", "Line 1: Replace the no-break space"),
        ("openapi: 3.1.0\npaths:\n  a: [\n", {}, "document", "line"),
        (make_document() | {"servers": [{"url": "/v1"}]}, {}, "base_url", "base_url"),
        (SHOP_DOCUMENT, {"variables": {"acountId": "account"}}, "variables", "acountId"),
        (SHOP_DOCUMENT, {"security": {"legacy": "key"}}, "security", "URL"),
        (SHOP_DOCUMENT, {"security": {"other": "key"}}, "security", "no security scheme"),
        (SHOP_DOCUMENT, {"auth": {"type": "bearer"}}, "auth", "token"),
    ],
    ids=range(10),
)
def test_invalid_import_reports_its_cause(api, document, options, field, expected_text):
    error_field, message = assert_rejected(post_import(api, document, **options))
    assert error_field == field and expected_text in message


def test_field_mapped_to_a_variable_is_never_exposed_to_the_model(api):
    account = {"properties": {"account": {"type": "string"}}}
    for schema in {"oneOf": [account]}, {"items": account}, {"properties": {"order": account}}:
        body = {"required": True, "content": {"application/json": {"schema": schema}}}
        report = post_import(api, make_document(requestBody=body), variables={"account": "a"})
        assert "a model could set it" in report.json()["skipped"][0]["reason"]


def test_sidelane_openapi_document_imports_and_can_be_called(api, stack):
    document = api.get("/openapi.json").json()
    report = assert_created(post_import(api, document, base_url=stack.url, security={"key": "key"}))
    assert report["skipped"] == []
    tools = {entry["operation"]: entry["tool_name"] for entry in report["imported"]}
    create_result = call_tool_ok(
        api, tools["POST /scripts"], {"name": "s", "source": "6 * 7"}, {"key": api.key}
    )
    assert not create_result["is_error"], create_result
    result = call_tool_ok(
        api, tools["POST /tools/{name}/call"], {"name": "script__s"}, {"key": api.key}
    )
    assert result["structured_content"]["structured_content"] == 42
