"""Every route in `navigation.js` passes axe-core and is usable with the keyboard alone."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible, save_screenshots
from tests.browser.keyboard import (
    assert_dialog_manages_focus,
    assert_keyboard_operable,
    record_pointer_listeners,
)
from tests.browser.steps import click_button, fill_inputs, get_input
from tests.harness.api import create_connector
from tests.harness.approvals import TOOL, VARIABLES, ApprovalScenario
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.composite_tools import create_record
from tests.harness.forms import build_field, build_subform, call_form_tool, make_unique_name
from tests.harness.jobs import create_tool_form, run_job
from tests.harness.runs import submit_run
from tests.harness.sessions import create_password_user

LOOKUP_TOOL = "api__lookup"
# The buttons that open a dialog, by route pattern.
DIALOG_OPENERS = {
    "approvals/*": ["Reject"],
    "scripts/*": ["Delete"],
    "policies/*": ["Test a call"],
    "eval_suites/*": ["Run"],
    "forms/*": ["Run later", "Store"],
    "offers": ["Install"],
}
LIST_ROUTE_PATTERNS = """async () =>
  (await import("/console/navigation.js")).ROUTES.map(([pattern]) => pattern)"""


def seed_organization(stack, api, upstream, model, wait_until):
    """Create a record of each kind, and return the routes of their pages by route pattern."""
    scenario = ApprovalScenario(stack, api, upstream)
    partner = stack.create_organization_client()
    create_connector(partner, upstream.url)
    offer = {"tool": "api__t", "organizations": [api.organization["name"]]}
    create_record(partner, "publications", name="shared", **offer)
    issuer_url = f"{upstream.url}/{api.organization['name']}"
    records = {
        "mcp_servers": {"url": f"{upstream.url}/mcp"},
        "scripts": {"source": "1 + 1"},
        "workflows": {"steps": [{"id": "first", "tool": LOOKUP_TOOL}]},
        "aliases": {"tool": LOOKUP_TOOL, "arguments": {"amount": 1}},
        "toolsets": {"tools": [TOOL, LOOKUP_TOOL]},
        "models": {"provider": "openai-chat", "base_url": upstream.url},
        "agents": {"model": model.name, "tools": [LOOKUP_TOOL]},
        "eval_suites": {"agent": "sample"},
        "eval_suites/sample/scenarios": {"input": "Go.", "expect": {"contains": "Done"}},
        "schedules": {"cron": "0 0 1 1 *", "request": {"tool": "script__sample"}},
        "publications": {"tool": LOOKUP_TOOL, "organizations": [partner.organization["name"]]},
        "issuers": {"issuer": issuer_url, "audience": "tools"},
    }
    for collection, fields in records.items():
        create_record(api, collection, **fields | {"name": "sample"})
    api.patch("/scripts/sample", json={"source": "1 + 2"}).raise_for_status()
    document = {
        "openapi": "3.1.0",
        "info": {"title": "Shop"},
        "servers": [{"url": upstream.url}],
        "paths": {"/orders": {"get": {"operationId": "orders"}}},
    }
    create_record(api, "api_connectors/import", document=document)
    run = submit_run(api, "workflow__sample", {}, VARIABLES)
    scenario.call(LOOKUP_TOOL).raise_for_status()
    approval_id = scenario.hold()
    trace = wait_until(lambda: api.get("/traces").json()["data"])[0]
    return {f"{name}/*": f"{name}/sample" for name in records if "/" not in name} | {
        "playground": f"playground?tool={TOOL}",
        "playground/chat": "playground/chat?agent=sample",
        "playground/toolset": "playground/toolset?toolset=sample",
        "approvals/*": f"approvals/{approval_id}",
        "api_connectors/*": "api_connectors/refund",
        "scripts/*/versions": "scripts/sample/versions",
        "imports/*": "imports/new",
        "eval_suites/*/scenarios/*": "eval_suites/sample/scenarios/sample",
        "runs/*": f"runs/{run['id']}",
        "traces/*": f"traces/{trace['trace_id']}",
        "keys/*": "keys/app",
        "policies/*": "policies/hold",
        # The shared stack has no SIDELANE_PUBLIC_URL, which a stored OAuth client needs.
        "oauth_clients/*": "oauth_clients/new",
    }


def seed_deployment(api, admin, add_form, upstream):
    """Like `seed_organization`, for the pages that are opened with the admin key."""
    fields = [
        build_field("host", default="web1", help="A **short** name."),
        build_field("size", "radio", values=["small", "large"], default="small"),
        build_field("tags", "enum", values=["web", "db"], multiple=True),
        build_field("day", "datetime", dateType="date"),
    ]
    form = create_tool_form(admin, add_form, upstream, *fields, enableForChat=True)
    job = run_job(admin, form)
    call_form_tool(admin, "store_job", form=form, name="usual", values={"host": "db1"})
    credential = create_record(admin, "credentials", name=make_unique_name("db"), user="reader")
    lists = "forms assistant jobs planner stored users credentials organizations"
    return {pattern: pattern for pattern in lists.split()} | {
        "forms/*": f"forms/{form}",
        "jobs/*": f"jobs/{job['id']}",
        "users/*": f"users/{create_password_user(admin)['username']}",
        "credentials/*": f"credentials/{credential['id']}",
        "organizations/*": f"organizations/{api.organization['id']}",
    }


def check_route(page, pattern, route):
    navigate_to_route(page, f"#/{route}")
    expect(page.locator("h1")).to_be_focused()
    assert page.inner_text("h1") != "Sorry", page.inner_text("main")
    save_screenshots(page, "page-" + re.sub(r"\W+", "-", pattern.replace("*", "item")))
    assert_accessible(page)
    assert_keyboard_operable(page.locator("main"))
    for label in DIALOG_OPENERS.get(pattern, ()):
        opener = page.get_by_role("button", name=label, exact=True).first
        assert_dialog_manages_focus(opener, assert_accessible)


@pytest.mark.timeout(900)
def test_every_page_is_accessible_and_keyboard_operable(
    open_page, stack, api, admin, upstream, add_form, start_model, wait_until, subtests
):
    organization_routes = seed_organization(stack, api, upstream, start_model("Done."), wait_until)
    admin_routes = seed_deployment(api, admin, add_form, upstream)
    organization_page = sign_in(record_pointer_listeners(open_page()), api)
    admin_page = sign_in(record_pointer_listeners(open_page()), admin)
    with subtests.test("menu"):
        assert_keyboard_operable(admin_page.locator(".shell"))

    routes = organization_routes | admin_routes
    for pattern in admin_page.evaluate(LIST_ROUTE_PATTERNS):
        # All collections share one history page.
        if pattern.endswith("/versions") and pattern not in routes:
            continue
        with subtests.test(pattern):
            route = routes.get(pattern, pattern)
            assert "*" not in route, f"No record is seeded for the route pattern {pattern}."
            check_route(
                admin_page if pattern in admin_routes else organization_page, pattern, route
            )


def test_table_field_keeps_the_focus_when_a_row_changes(page, operator, add_form):
    disk = build_subform(make_unique_name("disk"), build_field("mount"))
    form = add_form(build_field("disks", "list", subform=disk["name"]), subforms=[disk])
    navigate_to_route(sign_in(page, operator), f"#/forms/{form}")
    for label, mount in ("Add a row", "/data"), ("Edit", "/logs"):
        opener = page.get_by_role("button", name=label, exact=True)
        opener.press("Enter")
        fill_inputs(page.get_by_role("dialog"), {"mount": mount})
        page.keyboard.press("Enter")
        expect(page.locator("tbody")).to_contain_text(mount)
        expect(opener).to_be_focused()
    click_button(page, "Remove the row")
    expect(page.locator("tbody")).to_have_count(0)
    expect(get_input(page, "disks")).to_be_focused()
