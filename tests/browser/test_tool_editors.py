"""The editors of connectors, workflows, MCP servers and toolsets."""

import ast
import json
import re

import httpx
from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible, save_screenshots
from tests.browser.steps import add_row, click_button, fill_inputs, get_card, get_input
from tests.harness.api import assert_created, build_orders_connector, create_connector
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.composite_tools import create_record
from tests.harness.mcp_scripted import ScriptedServer

KEEP_UNSHOWN_KEYS = """async ([stored, edited, names]) => {
    const { defineField, keepUnshownKeys } = await import("/console/inputs/group.js");
    return keepUnshownKeys(stored, edited, names.map((name) => defineField(name, "", () => {})));
}"""


def save_as_version(page, version):
    click_button(page, "Save")
    expect(page.get_by_text(f"Version {version}", exact=True)).to_be_visible()


def expect_error(control, text):
    expect(control).to_have_attribute("aria-invalid", "true")
    expect(control).to_have_accessible_description(re.compile(f"^{re.escape(text)}"))


def test_connector_options_are_saved_and_other_fields_are_kept(page, api, upstream):
    auth = {
        "type": "oauth2_token_exchange",
        "token_url": upstream.url + "/token",
        "client_id": "first",
        "client_secret": "a-client-secret",
        "audience": "orders",
        "resource": "https://orders.example",
        "subject_token_type": "jwt",
    }
    parameters = {"type": "object", "properties": {"photo": {"type": "object"}}}
    original = create_connector(api, upstream.url, auth=auth, parameters=parameters)
    navigate_to_route(sign_in(page, api), f"#/api_connectors/{original['id']}")
    fill_inputs(
        page,
        {
            "Method": "POST",
            "Content type of the body": "multipart/form-data",
            "Body": '{"photo": "{photo}"}',
            "Client id": "second",
            "Result filter": ".items",
            "Maximum characters": "600",
            "Response headers in the result": "",
            "Destructive": "No",
        },
    )
    add_row(page, "argument option", {"Argument": "photo", "Style": "file"})
    save_as_version(page, 2)
    assert_accessible(page)
    save_screenshots(page, "connector")
    saved = api.get("/api_connectors/t").json()
    assert saved["auth"] == original["auth"] | {"client_id": "second"}
    assert saved["request"]["headers"] == {"Content-Type": "multipart/form-data"}
    assert saved["argument_options"]["photo"]["style"] == "file"
    names = "result_filter", "max_result_chars", "response_headers", "destructive"
    assert [saved[name] for name in names] == [".items", 600, [], False]

    stored = {"policy": {"shown": 1, "cleared": 2, "unshown": 3}}
    arguments = [stored, {"policy": {"shown": 4}}, ["policy.shown", "policy.cleared"]]
    assert page.evaluate(KEEP_UNSHOWN_KEYS, arguments) == {"policy": {"shown": 4, "unshown": 3}}


def test_errors_are_readable_and_at_their_input(page, api, upstream):
    record = create_connector(api, upstream.url)
    create_record(api, "toolsets", name="shop", tools=["api__t"])
    navigate_to_route(sign_in(page, api), f"#/api_connectors/{record['id']}")
    click_button(page, "Delete")
    click_button(page, "Delete connector")
    expect(page.get_by_role("dialog", name="t cannot be deleted")).to_contain_text("toolsets/shop")
    click_button(page, "Close")
    for name, message in ("u", "api__t is used by toolsets/shop"), ("a b", "Use at most 100"):
        fill_inputs(page, {"Name": name})
        click_button(page, "Save")
        expect_error(get_input(page, "Name"), message)
    fill_inputs(page, {"Name": "t"})
    add_row(page, "header", {"Name": "Cookie", "Value": "a"})
    click_button(page, "Save")
    expect_error(get_input(page, "Headers"), "The header Cookie is reserved")
    expect(page.locator("[aria-invalid]")).to_have_count(1)

    navigate_to_route(page, "#/workflows/new")
    add_row(page, "step", {"Id": "a", "Tool": "api__t"})
    add_row(page, "step", {"Id": "b", "Tool": "api__t", "Arguments": "{"})
    click_button(page, "Create")
    expect_error(page.get_by_label("Arguments", exact=True).last, "This is not valid JSON")

    navigate_to_route(page, "#/toolsets/shop")
    click_button(page, "Add tool")
    add_row(page, "tool", {"Tool or glob": "api__typo"})
    click_button(page, "Save")
    expect(page.get_by_label("Tool or glob").last).to_have_accessible_description(
        "This names no tool."
    )

    navigate_to_route(page, "#/playground?tool=api__t")
    expect(page.get_by_role("button", name="Call", exact=True)).to_be_visible()
    expect(get_card(page, "Arguments, which the model writes")).to_have_count(0)


def test_a_pinned_server_becomes_ready_and_its_changes_are_reviewed(page, api, upstream):
    def build_tool(name, description):
        return {"name": name, "description": description, "inputSchema": {"type": "object"}}

    server = ScriptedServer(upstream)
    server.tools = [build_tool("work", "Reviewed.")]
    navigate_to_route(sign_in(page, api), "#/mcp_servers/new")
    pin_label = "Hold new and changed tools until a manager accepts them"
    fill_inputs(page, {"Name": "crm", "URL": server.url, pin_label: True})
    click_button(page, "Create")
    expect(get_card(page, "Its tools").locator(".badge")).to_have_text("ready")

    server.tools = [build_tool("work", "Changed.\u200b"), build_tool("new", "New.")]
    fill_inputs(page, {"Description": "Unsaved."})
    click_button(page, "Read its tools again")
    click_button(page, "Keep editing")
    api.post("/mcp_servers/crm/refresh").raise_for_status()
    changes = get_card(page, "Held changes")
    expect(changes.locator("del")).to_have_text("- Reviewed.")
    expect(changes.locator("ins").last).to_have_text(r"+ Changed.\u{200b}")
    assert_accessible(page)
    save_screenshots(page, "mcp_server")

    click_button(changes, "Accept new")
    expect(get_card(page, "Its tools")).to_contain_text("mcp__crm__new")
    expect(get_card(page, "Its tools")).to_contain_text("Reviewed.")
    click_button(changes, "Accept all")
    expect(changes).to_have_count(0)
    expect(get_card(page, "Its tools")).to_contain_text("Changed.")
    expect(get_input(page, "Description")).to_have_value("Unsaved.")


def test_a_toolset_names_its_variables_and_has_a_working_configuration(page, api, upstream):
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    create_record(api, "toolsets", name="shop", tools=["api__*"])
    navigate_to_route(sign_in(page, api), "#/toolsets/shop")
    variable_names = get_card(page, "Variables that its tools need").locator("code")
    expect(variable_names).to_have_text(["account_id", "customer_token"])
    assert_accessible(page)
    save_screenshots(page, "toolset")

    code_block = get_card(page, "Connect a client").locator("pre")
    config = json.loads(code_block.inner_text().replace("YOUR_KEY", api.key))["mcpServers"]["shop"]
    params = {"name": "api__orders", "arguments": {"status": "open"}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    httpx.post(config["url"], headers=config["headers"], json=message).raise_for_status()
    assert upstream.requests[0].raw_path == "/v1/accounts/YOUR_ACCOUNT_ID/orders?status=open"
    for client in "MCP Python SDK", "openai-agents", "pydantic-ai", "LangChain":
        fill_inputs(page, {"Client": client})
        constants = ast.dump(ast.parse(code_block.inner_text()))
        assert config["url"] in constants and "customer_token" in constants

    fill_inputs(page, {"Let the model call these tools from code that it writes": True})
    save_as_version(page, 2)
    assert api.get("/toolsets/shop").json()["code_mode"] is True
