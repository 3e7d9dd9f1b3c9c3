from playwright.sync_api import expect

from tests.browser.steps import click_button, fill_inputs, get_input
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.mcp_calls import register_mcp_server


def test_editor_sets_retains_and_removes_discovery_auth(page, api, upstream):
    def save_server():
        with page.expect_response(lambda response: response.request.method == "PATCH") as saved:
            click_button(page, "Save")
        assert saved.value.ok
        page.reload()
        expect(page.locator("h1")).to_have_text("crm")
        return api.get("/mcp_servers/crm").json()

    record = register_mcp_server(api, f"{upstream.url}/mcp")
    sign_in(page, api)
    navigate_to_route(page, f"#/mcp_servers/{record['id']}")
    kind_select = page.get_by_label("Kind", exact=True).last
    kind_select.select_option(label="Bearer token")
    get_input(page, "Token").fill("fake-discovery-token-0001")
    expected_auth = {"type": "bearer", "token": {"has_value": True}}
    record = save_server()
    assert (record["auth"], record["discovery_auth"]) == ({"type": "none"}, expected_auth)

    fill_inputs(page, {"Description": "Edited."})
    assert save_server()["discovery_auth"] == expected_auth

    kind_select.select_option(label="None")
    assert "discovery_auth" not in save_server()
