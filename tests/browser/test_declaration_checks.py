import re

from playwright.sync_api import expect

from tests.browser.steps import add_row, click_button, fill_inputs, get_card, get_input
from tests.harness.api import create_connector
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.composite_tools import (
    build_string_schema,
    create_record,
    create_search_connector,
)


def test_a_new_variable_is_required_and_an_optional_filter_warns(page, api, upstream):
    navigate_to_route(sign_in(page, api), "#/api_connectors/new")
    fill_inputs(page, {"Name": "t", "URL": upstream.url + "/?customer={@customer}"})
    add_row(page, "call variable", {"Name": "customer"})
    expect(get_input(page, "Required")).to_be_checked()
    click_button(page, "Add call variable")
    click_button(page, "Create")
    expect(page.get_by_text("Version 1")).to_be_visible()
    expect(page.locator(".alert.warning")).to_have_count(0)
    assert api.get("/api_connectors/t").json()["call_variables"]["required"] == ["customer"]

    get_input(page, "Required").uncheck()
    click_button(page, "Save")
    expect(page.locator(".alert.warning")).to_contain_text("customer is optional")
    expect(get_input(page, "Required")).not_to_be_checked()

    add_row(page, "query parameter", {"Name": "status", "Value": "{status}"})
    click_button(page, "Save")
    expect(get_input(page, "Query")).to_have_accessible_description(re.compile("is literal text"))


def test_the_alias_editor_shows_warnings(page, api, upstream):
    create_search_connector(api, upstream)
    fields = {
        "arguments": {"customer": "{@id}"},
        "call_variables": build_string_schema("id", required=False),
    }
    alias = create_record(api, "aliases", name="a", tool="api__search", **fields)
    navigate_to_route(sign_in(page, api), f"#/aliases/{alias['id']}")
    expect(page.locator(".alert.warning")).to_contain_text("id is optional")


def test_playground_calls_only_the_tool_in_the_tool_input(page, api, upstream):
    for name in "first", "second":
        create_connector(api, f"{upstream.url}/{name}", name=name, description=f"The {name} tool.")
    navigate_to_route(sign_in(page, api), "#/playground?tool=api__first")
    fill_inputs(page, {"Tool": "api__second"})
    click_button(page, "Call")
    expect(page.get_by_text("Nothing was sent: this form is for api__first")).to_be_visible()
    assert not upstream.requests

    click_button(page, "Open")
    expect(page.get_by_text("The second tool.")).to_be_visible()
    click_button(page, "Call")
    expect(get_card(page, "The model saw")).to_contain_text("api__second")
    assert [request.raw_path for request in upstream.requests] == ["/second"]


def test_playground_chats_only_with_the_agent_in_the_agent_input(page, api, start_model):
    model = start_model("Hello.")
    create_record(api, "agents", name="first", model=model.name)
    navigate_to_route(sign_in(page, api), "#/playground/chat?agent=first")
    fill_inputs(page, {"Agent": "second", "Message": "Hi"})
    click_button(page, "Send")
    expect(page.get_by_text("Nothing was sent: this form is for first")).to_be_visible()

    fill_inputs(page, {"Agent": "first"})
    click_button(page, "Send")
    expect(get_card(page, "The model saw")).to_contain_text("Hello.")
