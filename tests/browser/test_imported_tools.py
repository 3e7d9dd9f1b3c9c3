from playwright.sync_api import expect

from tests.browser.steps import click_button, fill_inputs, get_card
from tests.harness.api import assert_created
from tests.harness.chromium import navigate_to_route, sign_in


def test_playground_takes_plain_text_for_an_optional_imported_parameter(page, api, upstream):
    parameters = [{"name": "state", "in": "query", "schema": {"type": "string"}}]
    paths = {"/orders": {"get": {"operationId": "list", "parameters": parameters}}}
    body = {"document": {"openapi": "3.1.0", "paths": paths}, "base_url": upstream.url}
    assert_created(api.post("/api_connectors/import", json=body))
    navigate_to_route(sign_in(page, api), "#/playground?tool=api__list")
    fill_inputs(page, {"state": "open"})
    click_button(page, "Call")
    expect(get_card(page, "The model saw")).to_contain_text("api__list")
    assert [request.raw_path for request in upstream.requests] == ["/orders?state=open"]
