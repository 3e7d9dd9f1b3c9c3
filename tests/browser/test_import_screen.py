"""Importing an OpenAPI document, and updating the import."""

import json
import re

from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible, save_screenshots
from tests.browser.steps import add_row, click_button, click_link, fill_inputs, get_card, get_input
from tests.harness.api import post_call
from tests.harness.chromium import navigate_to_route, sign_in

ACCOUNT = {"name": "accountId", "in": "path", "required": True, "schema": {"type": "string"}}


def build_document(summary, *other_names):
    orders = {"operationId": "orders", "summary": summary, "parameters": [ACCOUNT]}
    paths = {f"/{name}": {"get": {"operationId": name}} for name in other_names}
    document = {
        "openapi": "3.1.0",
        "info": {"title": "Shop"},
        "security": [{"customer": []}],
        "components": {"securitySchemes": {"customer": {"type": "http", "scheme": "bearer"}}},
        "paths": {"/accounts/{accountId}/orders": {"get": orders}, **paths},
    }
    return json.dumps(document)


def list_connector_names(api):
    return sorted(record["name"] for record in api.get("/api_connectors").json()["data"])


def test_a_document_is_previewed_imported_and_updated(page, api, upstream):
    navigate_to_route(sign_in(page, api), "#/api_connectors")
    click_link(page, "Import a document")
    fill_inputs(page, {"Or paste it": "not a document"})
    click_button(page, "Continue")
    expect(get_input(page, "Or paste it")).to_have_attribute("aria-invalid", "true")
    assert_accessible(page)
    fill_inputs(page, {"Or paste it": build_document("Open orders.", "stock", "admin")})
    click_button(page, "Continue")

    page.get_by_label("Filter").fill("admin")
    click_button(page, "Clear shown")
    page.get_by_label("Filter").fill("")
    expect(page.get_by_text("2 of 3 selected")).to_be_visible()
    fill_inputs(page, {"Base URL": upstream.url, "Secret variable": "customer_token"})
    add_row(page, "variable", {"Parameter": "accountId", "Variable": "account id"})
    click_button(page, "Preview")
    expect(get_input(page, "Variable")).to_have_accessible_description(re.compile("letters"))
    fill_inputs(page, {"Variable": "account_id"})
    click_button(page, "Preview")
    expect(get_card(page, "Preview").locator(".badge")).to_have_text(["Create", "Create"])
    assert list_connector_names(api) == []
    assert_accessible(page)
    save_screenshots(page, "import")

    fill_inputs(page, {"Prefix of each name": "shop_"})
    expect(get_card(page, "Preview")).to_have_count(0)
    click_link(page, "Aliases")
    click_button(page, "Keep editing")
    click_button(page, "Preview")
    click_button(page, "Import")
    expect(get_card(page, "Imported").locator(".badge")).to_have_text(["Created", "Created"])
    assert list_connector_names(api) == ["shop_orders", "shop_stock"]
    post_call(api, "api__shop_orders", {}, {"account_id": "A-1", "customer_token": "a-token"})
    [request] = upstream.requests
    assert request.raw_path == "/accounts/A-1/orders"
    assert request.headers["Authorization"] == "Bearer a-token"

    navigate_to_route(page, "#/imports")
    assert_accessible(page)
    click_link(page, "Update the import")
    content = build_document("All orders.", "admin", "prices").encode()
    file = {"name": "shop.json", "mimeType": "application/json", "buffer": content}
    get_input(page, "Upload a file").set_input_files(file)
    click_button(page, "Continue")
    expect(page.get_by_text("1 of 3 selected")).to_be_visible()
    expect(get_input(page, "Variable")).to_have_value("account_id")
    page.get_by_label("GET /prices").check()
    fill_inputs(page, {"Delete those that are no longer in the document": True})
    click_button(page, "Preview")
    preview = get_card(page, "Preview")
    expect(preview.locator(".badge")).to_have_text(["Delete", "Update", "Create"])
    click_button(preview, "Show changes")
    expect(page.get_by_role("dialog").locator("ins").first).to_contain_text("All orders.")
    click_button(page, "Close")
    click_button(page, "Import")
    expect(get_card(page, "Imported")).to_be_visible()
    save_screenshots(page, "import_result")
    assert list_connector_names(api) == ["shop_orders", "shop_prices"]
