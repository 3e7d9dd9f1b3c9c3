"""Importing a newer version of a document."""

import json

import pytest

from tests.harness.api import assert_created, assert_rejected, call_tool_ok, create_connector

VALUES = {"account": "A-1"}


def make_operation(operation_id, *query_names, summary="Summary."):
    parameters = [
        {"name": name, "in": "query", "schema": {"type": "string"}} for name in query_names
    ]
    return {"get": {"operationId": operation_id, "summary": summary, "parameters": parameters}}


def make_document(paths, title="Shop"):
    return {"openapi": "3.1.0", "info": {"title": title}, "paths": paths}


FIRST = make_document(
    {
        "/orders": make_operation("listOrders", "owner"),
        "/carts": make_operation("listCarts", "owner"),
        "/legacy": make_operation("getLegacy"),
    }
)
SECOND = make_document(
    {
        "/v2/orders": make_operation("listOrders", "owner", "state", summary="New."),
        "/carts": make_operation("listCarts", "owner"),
        "/refunds": make_operation("listRefunds", "owner"),
    }
)


def post_import(api, document, **options):
    return api.post("/api_connectors/import", json={"document": document} | options)


def get_actions(report):
    return {entry["name"]: entry["action"] for entry in report["imported"] + report["missing"]}


def get_versions(api):
    return {row["name"]: row["version"] for row in api.get("/api_connectors").json()["data"]}


@pytest.fixture
def first_import(api, upstream):
    options = {"base_url": upstream.url, "variables": {"owner": "account"}}
    return assert_created(post_import(api, FIRST, **options))


def test_update_inherits_options_and_matches_its_preview(api, upstream, first_import):
    versions = get_versions(api)
    preview = post_import(api, SECOND, remove_missing=True, preview=True).json()
    assert get_versions(api) == versions
    assert get_actions(preview) == {
        "listOrders": "updated",
        "listCarts": "unchanged",
        "listRefunds": "created",
        "getLegacy": "removed",
    }
    change = {"path": ["description"], "before": "Summary.", "after": "New."}
    assert change in preview["imported"][0]["changes"]

    report = assert_created(post_import(api, SECOND, remove_missing=True))
    assert get_actions(report) == get_actions(preview)
    assert get_versions(api) == {"listOrders": 2, "listCarts": 1, "listRefunds": 1}
    call_tool_ok(api, "api__listOrders", {"state": "open"}, VALUES)
    call_tool_ok(api, "api__listRefunds", {}, VALUES)
    paths = [request.raw_path for request in upstream.requests]
    assert paths == ["/v2/orders?owner=A-1&state=open", "/refunds?owner=A-1"]
    repeated = post_import(api, SECOND)
    assert repeated.status_code == 200
    assert set(get_actions(repeated.json()).values()) == {"unchanged"}


def test_missing_connector_is_kept_by_default_and_while_it_is_used(api, first_import):
    assert get_actions(post_import(api, SECOND).json())["getLegacy"] == "kept"
    assert_created(api.post("/toolsets", json={"name": "old", "tools": ["api__getLegacy"]}))
    (entry,) = post_import(api, SECOND, remove_missing=True).json()["missing"]
    assert entry["action"] == "kept" and "toolsets/old" in entry["reason"]
    assert "getLegacy" in get_versions(api)


def test_unselected_operation_is_neither_added_nor_removed(api):
    assert_created(
        post_import(api, FIRST, base_url="https://a.example", operations=["GET /orders"])
    )
    assert get_actions(post_import(api, SECOND).json()) == {"listOrders": "updated"}
    report = post_import(api, SECOND, operations=["listCarts"], remove_missing=True).json()
    assert get_actions(report) == {"listCarts": "created"}


def test_update_keeps_edits_that_it_does_not_conflict_with(api, first_import):
    edits = {"name": "orders", "description": "Mine.", "timeout_seconds": 5}
    api.patch("/api_connectors/listOrders", json=edits).raise_for_status()
    api.patch(
        "/api_connectors/listCarts", json={"http_url": "https://b.example"}
    ).raise_for_status()
    actions = get_actions(post_import(api, SECOND).json())
    assert (actions["orders"], actions["listCarts"]) == ("updated", "unchanged")
    connector = api.get("/api_connectors/orders").json()
    assert connector | edits == connector and connector["http_url"].endswith("/v2/orders")


def test_conflicting_edit_needs_overwrite(api, first_import):
    api.patch("/api_connectors/listOrders", json={"http_url": "https://b.example"})
    (entry,) = post_import(api, SECOND).json()["skipped"]
    assert entry["name"] == "listOrders" and "was edited" in entry["reason"]
    assert get_actions(post_import(api, SECOND, overwrite=True).json())["listOrders"] == "updated"


def test_renamed_parameter_does_not_become_an_argument(api, first_import):
    renamed = make_document(FIRST["paths"] | {"/carts": make_operation("listCarts", "customer")})
    (entry,) = post_import(api, renamed).json()["skipped"]
    assert "no longer use the call variable account" in entry["reason"]
    variables = {"owner": "account", "customer": "account"}
    assert post_import(api, renamed, variables=variables).json()["skipped"] == []


def test_update_keeps_auth_and_never_shows_it(api, upstream):
    auth = {"type": "bearer", "token": "a-shared-secret"}
    assert_created(post_import(api, FIRST, base_url=upstream.url, auth=auth))
    response = post_import(api, SECOND)
    (entry,) = response.json()["skipped"]
    assert entry["name"] == "listRefunds" and "Give auth" in entry["reason"]
    call_tool_ok(api, "api__listOrders")
    assert upstream.requests[0].headers["authorization"] == "Bearer a-shared-secret"
    assert assert_rejected(post_import(api, SECOND, base_url="https://b.example"))[0] == "auth"
    for response in post_import(api, SECOND, auth=auth, preview=True), api.get("/api_imports"):
        assert response.is_success and "a-shared-secret" not in response.text


def test_other_documents_and_connectors_are_untouched(api, first_import):
    create_connector(api, "https://b.example", "listUsers")
    other = make_document({"/a": make_operation("getA"), "/users": make_operation("listUsers")})
    options = {"base_url": "https://b.example", "remove_missing": True}
    report = assert_created(post_import(api, other, **options))
    assert (report["name"], get_actions(report)) == ("shop_2", {"getA": "created"})
    assert get_actions(post_import(api, other, overwrite=True).json())["listUsers"] == "updated"


def test_outline_and_import_list_describe_the_choices(api, upstream, first_import):
    outline = api.post("/api_connectors/import/outline", json={"document": FIRST}).json()
    operation = outline["operations"][0]
    assert (outline["title"], outline["server_url"]) == ("Shop", "")
    assert (operation["operation"], operation["reason"]) == ("GET /orders", None)
    assert operation["inputs"] == [{"name": "owner", "location": "query"}]
    (stored,) = api.get("/api_imports").json()["data"]
    assert (stored["name"], stored["operations"]) == ("shop", ["*"])
    assert stored["options"]["variables"] == {"owner": {"name": "account"}}
    assert stored["connectors"]["listOrders"] == "GET /orders"


def test_imported_upload_leaks_no_value(api, upstream, leaks):
    fields = {"key": {"type": "string"}, "file": {"type": "string", "format": "binary"}}
    body = {"content": {"multipart/form-data": {"schema": {"properties": fields}}}}
    document = make_document({"/files": {"post": {"operationId": "upload", "requestBody": body}}})
    variables = {"key": {"name": "key", "secret": True}}
    assert_created(post_import(api, document, base_url=upstream.url, variables=variables))
    values = {"key": leaks.create_canary()}
    call_tool_ok(api, "api__upload", {"file": {"text": "content"}}, values)
    assert values["key"].encode() in upstream.requests[0].body
    leaks.assert_no_leaks()


def test_installed_copy_is_not_part_of_an_import(api, stack, first_import):
    publication = {"name": "p", "tool": "api__listOrders", "credential": "none"}
    with stack.create_organization_client() as installer:
        publication["organizations"] = [installer.organization["name"]]
        record = assert_created(api.post("/publications", json=publication))
        assert_created(installer.post(f"/publications/{record['id']}/install"))
        assert installer.get("/api_imports").json()["data"] == []


def test_exported_connectors_remain_updatable(api, client, first_import):
    declarations = client.export("api_connectors")
    assert {change.action for change in client.apply(declarations)} == {"unchanged"}
    assert get_actions(client.import_openapi(SECOND))["listOrders"] == "updated"


def test_import_command(api, cli, tmp_path):
    path = tmp_path / "shop.json"
    path.write_text(json.dumps(FIRST), encoding="utf-16")
    options = "--base-url", "https://a.example", "--variable", "owner=account"
    assert "Import shop: 3 created." in cli("import", path, *options).stdout
    path.write_text(json.dumps(SECOND))
    output = cli("import", path, "--remove-missing", "--dry-run").stdout
    assert 'description: "Summary." -> "New."' in output
    assert "nothing was stored: 1 updated, 1 unchanged, 1 created, 1 removed." in output
    assert "getLegacy" in get_versions(api)
    path.write_text("")
    assert "shop.json is empty" in cli("import", path, fails=True).error_text
