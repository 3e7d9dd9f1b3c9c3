import re
from datetime import UTC, datetime

from aiohttp import web
from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible, save_screenshots
from tests.browser.steps import click_button, click_link, fill_inputs, get_card, get_input
from tests.harness.api import (
    build_orders_connector,
    call_tool_ok,
    create_connector,
    create_key_client,
    post_call,
)
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.composite_tools import create_record


def apply_filters(page, values):
    previous_content = page.locator("main > *").element_handle()
    fill_inputs(page, values)
    click_button(page, "Filter")
    previous_content.wait_for_element_state("hidden")


def test_a_failed_step_is_found_and_opened(page, api, upstream):
    upstream.on("/bad", lambda _: web.Response(status=400))
    create_connector(api, upstream.url, "good")
    create_connector(api, upstream.url + "/bad", "bad")
    create_record(api, "aliases", name="shortcut", tool="api__good")
    steps = [{"id": "first", "tool": "alias__shortcut"}, {"id": "second", "tool": "api__bad"}]
    create_record(api, "workflows", name="w", steps=steps)
    trace_id = post_call(api, "workflow__w").headers["x-trace-id"]
    # More events than fit in a page are newer than the only call.
    bodies = [{"name": f"a{index}", "tool": "api__good"} for index in range(120)]
    declarations = [{"collection": "aliases", "body": body} for body in bodies]
    api.post("/apply", json={"declarations": declarations}).raise_for_status()

    navigate_to_route(sign_in(page, api), "#/traces")
    row = page.locator("tbody tr")
    expect(row).to_contain_text(["workflow__w"])
    unfiltered_text = row.text_content()
    fill_inputs(page, {"Trace id": trace_id[:5]})
    click_button(page, "Filter")
    expect(get_input(page, "Trace id")).to_have_accessible_description(re.compile("first 8"))
    apply_filters(page, {"Trace id": trace_id[:8], "Tool": "good", "Outcome": "error"})
    expect(page.get_by_text("No trace matches")).to_be_visible()
    apply_filters(page, {"Outcome": "ok", "From": "2020-12-28T22:58"})
    expect(row).to_have_text([unfiltered_text])
    save_screenshots(page, "traces")
    assert_accessible(page)

    click_link(page, trace_id[:8])
    span = page.locator("details", has_text="step first")
    span.locator("summary").press("Enter")
    expect(span.locator("dl")).to_be_visible()
    expect(span).to_contain_text(re.compile(r"Key or userkey_.*Version1.*aliasapi__good"))
    save_screenshots(page, "trace")
    assert_accessible(page)
    run_link = page.locator(".card").first.get_by_role("link")
    expect(run_link).to_have_attribute("href", re.compile("^#/runs/"))
    page.locator(".back-link").click()
    expect(get_input(page, "Tool")).to_have_value("good")

    navigate_to_route(page, "#/audit")
    apply_filters(page, {"Tool": "ba*", "Until": "2099-12-28T22:58"})
    expect(row).to_contain_text(["api__bad"])
    save_screenshots(page, "audit")
    assert_accessible(page)
    apply_filters(page, {"End user": "ada", "Their issuer": "none"})
    expect(page.get_by_text("There is no such issuer.")).to_be_visible()
    expect(get_input(page, "Tool")).to_have_value("ba*")


def test_overview_shows_refusals_and_usage_shows_end_users(open_page, api, upstream):
    create_connector(api, upstream.url)
    create_record(api, "api_connectors", **build_orders_connector(upstream.url))
    post_call(api, "api__orders")
    page = sign_in(open_page(timezone_id="Asia/Kolkata", locale="en-GB"), api)
    expect(get_card(page, "Busiest tools")).to_contain_text("api__orders")
    # India is 5:30 ahead of UTC, so each hour that is counted starts at half past.
    expect(page.locator(".x-axis span")).to_have_text([re.compile(r"^\d\d:30$")] * 4)
    hour_before = datetime.now(UTC).hour
    for end_user in "ada", "ben", "ben":
        call_tool_ok(api, headers={"sidelane-end-user": end_user})
    expect(page.locator(".stat-cards .card").first).to_have_text("Tool calls3")
    titles = page.locator(".bar").evaluate_all("(bars) => bars.map((bar) => bar.title)")
    labels = {title[:5] for title in titles if ": 0 calls" not in title}
    assert labels <= {f"{(hour + 5) % 24:02}:30" for hour in (hour_before, datetime.now(UTC).hour)}
    save_screenshots(page, "overview")
    assert_accessible(page)

    page.locator(".stat-cards .card", has_text="Refused").get_by_role("link", name="1").click()
    expect(page.locator("tbody tr")).to_contain_text(["variable_missing"])
    page.locator("tbody a").click()
    page.locator("summary").click()
    expect(page.locator("details")).to_contain_text("Missing variableaccount_id")

    click_link(page, "End users")
    call_counts = page.locator('td[data-label="Tool calls"]')
    expect(call_counts).to_have_text(["2", "1"])
    save_screenshots(page, "usage")
    assert_accessible(page)
    apply_filters(page, {"End user": "ada"})
    expect(call_counts).to_have_text(["1"])
    page.locator("tbody a").click()
    expect(page.get_by_role("heading", name="Traces")).to_be_visible()
    expect(page.locator("tbody tr")).to_contain_text(["api__t"])
    expect(page.locator("tbody tr")).to_have_count(1)


def test_audit_distinguishes_keys_and_fits_the_page(page, stack, api, upstream):
    tool = create_connector(api, upstream.url, name="a_long_name_" * 4)["tool_name"]
    clients = [create_key_client(stack, api) for _ in range(2)]
    for client in clients:
        call_tool_ok(client, tool)
    navigate_to_route(sign_in(page, api), "#/audit?type=tool.called")
    for client in clients:
        key_id = client.record["id"]
        expect(page.get_by_title(key_id)).to_have_text(f"key_…{key_id[-6:]}")
    assert page.locator(".table").evaluate("(table) => table.scrollWidth <= table.clientWidth")
    save_screenshots(page, "audit-keys")
