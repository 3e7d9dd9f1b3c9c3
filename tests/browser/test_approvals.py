"""The approvals inbox, for tool calls and for form jobs."""

import json
import re

from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible, save_screenshots
from tests.browser.steps import click_button, click_link, fill_inputs, get_card
from tests.harness.api import STRING, build_object_schema
from tests.harness.approvals import TOOL, VARIABLES, ApprovalScenario
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.forms import build_field, create_user_client
from tests.harness.jobs import create_tool_form, launch_form_job
from tests.harness.runs import submit_run

PHONE_VIEWPORT = {"width": 360, "height": 740}
DECEPTIVE_NOTE = "to \u202eevil\u202c\u200b\u00a0\U000e0041\x7f <b>x</b> \\u202e é " + "w" * 200


def assert_fits_phone(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]


def test_notification_link_opens_the_exact_call_on_a_phone(
    open_page, stack, api, upstream, wait_until
):
    scenario = ApprovalScenario(stack, api, upstream, message="Refunds need a second person.")
    scenario.create(
        "api_connectors",
        name="chat",
        http_url=f"{upstream.url}/chat",
        parameters=build_object_schema(url=STRING),
        request={"method": "POST", "body": {"url": "{url}"}},
    )
    api.patch("/policies/hold", json={"notify": "api__chat"}).raise_for_status()
    arguments = {"amount": 9007199254740993, "note": DECEPTIVE_NOTE}
    scenario.hold(arguments=arguments)
    [notification] = wait_until(lambda: upstream.requests)

    page = open_page(viewport=PHONE_VIEWPORT)
    page.goto(stack.url + notification.json()["url"])
    click_button(page, "Use a key instead")
    fill_inputs(page, {"Key": api.key})
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(TOOL)
    expect(page.locator("dt:text-is('Requested by') + dd")).to_have_text("Key app")
    expect(get_card(page, "For")).to_contain_text('"account": "acct-1001"')
    assert VARIABLES["token"] not in page.content()
    payload = get_card(page, "Arguments of version 1").locator("pre")
    assert json.loads(payload.text_content()) == arguments
    expect(payload.locator("mark")).to_have_text(
        [r"\u202e", r"\u202c\u200b\u00a0\udb40\udc41\u007f"]
    )
    assert_fits_phone(page)
    assert_accessible(page)
    save_screenshots(page, "approval")

    page.get_by_role("button", name="Approve").press("Enter")
    expect(page.get_by_text("It was approved.")).to_be_visible()
    assert scenario.call(arguments=arguments).status_code == 200
    assert upstream.requests[-1].json()["amount"] == arguments["amount"]


def test_inbox_counts_rejects_and_follows_a_run(page, stack, api, upstream):
    scenario = ApprovalScenario(stack, api, upstream)
    scenario.hold(arguments={"amount": 1}, client=api)
    run = submit_run(scenario.app, TOOL, {"amount": 250.0}, VARIABLES)
    scenario.wait_for_hold(run)
    navigate_to_route(sign_in(page, api), "#/approvals")
    expect(page.locator(".menu-count")).to_have_text("2")
    expect(page.locator("tbody tr").first).to_contain_text("account: acct-1001")
    assert_accessible(page)
    save_screenshots(page, "inbox")

    page.get_by_role("link", name=TOOL).last.click()
    expect(page.get_by_text("This call is your own request")).to_be_visible()
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    click_button(page, "Reject")
    fill_inputs(page, {"Reason": "Sent by mistake."})
    click_button(page, "Reject the call")
    expect(page.locator("dt:text-is('Reason') + dd")).to_have_text("Sent by mistake.")
    expect(page.locator(".menu-count")).to_have_text("1")

    navigate_to_route(page, f"#/runs/{run['id']}")
    expect(page.locator(".title .badge")).to_have_text("awaits approval")
    click_link(page, "Review the call")
    expect(page.locator("pre").last).to_contain_text('"amount": 250.0')
    click_link(page, "Open the run")
    expect(page.locator(".title .badge")).to_have_text("awaits approval")
    scenario.approve(scenario.list_pending()[0]["id"])
    expect(page.locator(".title .badge")).to_have_text("completed")
    navigate_to_route(page, "#/approvals?show=all")
    expect(page.locator("tbody .badge")).to_have_text(["used", "rejected"])


def test_second_approver_learns_that_a_job_was_decided(
    page, stack, admin, operator, add_form, upstream
):
    approval = {"message": "May $(host) go down?", "roles": ["operator"]}
    form = create_tool_form(admin, add_form, upstream, build_field("host"), approval=approval)
    job_id = launch_form_job(create_user_client(stack), form, {"host": "db\u200b1"})
    navigate_to_route(sign_in(page, operator), "#/approvals")
    expect(page.locator(".menu-count")).to_have_text(re.compile(r"\d"))
    click_link(page, f"#{job_id} {form}")
    expect(page.get_by_text(r"May db\u200b1 go down?")).to_be_visible()
    expect(page.locator("pre mark")).to_have_text(r"\u200b")
    expect(page.locator(".page-header button")).to_have_text(["Download"])
    assert_accessible(page)
    save_screenshots(page, "pending-job")

    assert admin.post(f"/api/v2/job/{job_id}/approve").status_code == 200
    expect(page.get_by_text("This job no longer waits for you")).to_be_visible()
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.wait_for_timeout(1600)
    assert not [url for url in urls if f"/job/{job_id}" in url]
