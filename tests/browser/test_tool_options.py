from playwright.sync_api import expect

from tests.browser.steps import click_button, fill_inputs, get_input
from tests.harness.api import create_connector
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.mcp_calls import create_record


def test_editors_save_trace_context_and_task_tools(page, api, upstream):
    connector = create_connector(api, upstream.url)
    toolset = create_record(api, "toolsets", name="all", tools=["*"])
    navigate_to_route(sign_in(page, api), f"#/api_connectors/{connector['id']}")
    checkbox = get_input(page, "Send the traceparent header")
    expect(checkbox).to_be_checked()
    checkbox.uncheck()
    click_button(page, "Save")
    expect(page.get_by_text("Version 2")).to_be_visible()
    fill_inputs(page, {"Method": "PUT"})
    click_button(page, "Save")
    expect(page.get_by_text("Version 3")).to_be_visible()
    assert api.get("/api_connectors/t").json()["propagate_trace_context"] is False

    navigate_to_route(page, f"#/toolsets/{toolset['id']}")
    expect(get_input(page, "Tools that run as MCP tasks")).to_have_value("workflow__*, agent__*")
    fill_inputs(page, {"Tools that run as MCP tasks": ""})
    click_button(page, "Save")
    expect(page.get_by_text("Version 2")).to_be_visible()
    assert api.get("/toolsets/all").json()["task_tools"] == []
