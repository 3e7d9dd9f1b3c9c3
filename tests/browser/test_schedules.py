"""The editors of schedules and scenarios."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.steps import add_row, click_button, fill_inputs, get_card, get_input
from tests.harness.api import create_connector
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.composite_tools import build_string_schema, create_record, wait_for_accepted_run
from tests.harness.fakes.model import build_tool_call_response, extract_tool_results
from tests.harness.forms import make_unique_name
from tests.harness.sessions import create_password_user, create_signed_in_client

SECRET, YEARLY = "entered-as-a-secret", "0 0 1 1 *"
SECRET_ROW = {"Name": "code", "Type": "secret", "Secret value": SECRET}
STORED_SECRETS = {"code": {"has_value": True}}


@pytest.fixture
def echo_tool(api, upstream):
    """`api__t`, which returns its variable `code` and does not declare it secret."""
    upstream.default = lambda request: f"received {request.headers['x-code']}"
    request = {"headers": {"X-Code": "{@code}"}}
    create_connector(api, upstream.url, request=request, call_variables=build_string_schema("code"))


@pytest.fixture
def schedule_page(page, api, echo_tool):
    navigate_to_route(sign_in(page, api), "#/schedules/new")
    fill_inputs(page, {"Name": "yearly", "Cron": YEARLY, "Tool": "api__t"})
    add_row(page, "value", SECRET_ROW)
    click_button(page, "Create")
    expect(page.locator("h1")).to_have_text("yearly")
    return page


@pytest.fixture
def manager_schedule(stack, admin, upstream):
    tool = create_record(
        admin, "api_connectors", name=make_unique_name("tool"), http_url=upstream.url
    )
    manager = create_signed_in_client(stack, **create_password_user(admin, role="manager"))
    body = {"cron": YEARLY, "request": {"tool": tool["tool_name"]}}
    schedule = create_record(manager, "schedules", tool_variable_secrets={"code": SECRET}, **body)
    yield schedule
    admin.delete(f"/schedules/{schedule['id']}")


def expect_error(page, text):
    expect(page.get_by_role("alert").filter(has_text=text)).to_be_visible()


def test_schedule_secret_is_hidden_and_survives_edits_of_its_row(schedule_page, api, upstream):
    page, row = schedule_page, schedule_page.locator(".row")
    schedule = api.get("/schedules/yearly").json()
    assert schedule["tool_variable_secrets"] == STORED_SECRETS
    assert SECRET not in str(schedule) + page.content()

    fill_inputs(row, {"Name": "renamed"})
    click_button(page, "Save")
    expect_error(page, "restore the name code")
    fill_inputs(row, {"Name": "code", "Type": "string"})
    click_button(page, "Save")
    expect_error(page, "code: Enter a value")
    run = wait_for_accepted_run(api, api.post("/schedules/yearly/runs"))
    assert upstream.requests[0].headers["x-code"] == SECRET
    assert "received" in str(run) and SECRET not in str(run)

    fill_inputs(row, {"Value": "plain"})
    click_button(page, "Save")
    expect(page.get_by_text("Version 2")).to_be_visible()
    schedule = api.get("/schedules/yearly").json()
    assert schedule["request"]["tool_variables"] == {"code": "plain"}
    assert schedule["tool_variable_secrets"] == {}

    fill_inputs(row, SECRET_ROW)
    click_button(page, "Save")
    expect(page.get_by_text("Version 3")).to_be_visible()
    assert api.get("/schedules/yearly").json()["tool_variable_secrets"] == STORED_SECRETS
    click_button(page, "Remove value")
    click_button(page, "Save")
    expect(page.get_by_text("Version 4")).to_be_visible()
    assert api.get("/schedules/yearly").json()["tool_variable_secrets"] == {}


def test_one_time_does_not_replace_cron_until_cron_is_cleared(schedule_page, api):
    fill_inputs(schedule_page, {"Or once, at": "2999-01-01T12:00"})
    click_button(schedule_page, "Save")
    expect(get_input(schedule_page, "Or once, at")).to_have_accessible_description(
        re.compile("Clear")
    )
    assert api.get("/schedules/yearly").json()["cron"] == YEARLY
    fill_inputs(schedule_page, {"Cron": ""})
    click_button(schedule_page, "Save")
    expect(schedule_page.get_by_text("Version 2")).to_be_visible()
    assert api.get("/schedules/yearly").json()["run_at"].startswith("2999")


def test_owner_is_shown_and_schedule_is_taken_over(page, admin, manager_schedule):
    path, username = f"/schedules/{manager_schedule['id']}", manager_schedule["user"]
    admin.patch(f"/users/{username}", json={"role": "forms"})
    navigate_to_route(sign_in(page, admin), f"#{path}")
    expect(get_card(page, "Runs")).to_contain_text(f"User {username}")
    click_button(page, "Run now")
    expect(page.locator("main")).to_contain_text("may no longer call")

    navigate_to_route(page, f"#{path}")
    click_button(page, "Take over")
    click_button(page.get_by_role("dialog"), "Take over")
    expect(get_card(page, "Runs")).to_contain_text("Key admin")
    assert admin.get(path).json()["tool_variable_secrets"] == STORED_SECRETS
    assert wait_for_accepted_run(admin, admin.post(f"{path}/runs"))["status"] == "completed"


def test_scenario_rejects_unknown_tool_and_hides_secret(
    page, api, upstream, echo_tool, start_model
):
    model = start_model(
        lambda body: (
            next(iter(extract_tool_results(body)), None) or build_tool_call_response("api__t")
        )
    )
    create_record(api, "agents", name="a", model=model.name, tools=["api__t"])
    suite = create_record(api, "eval_suites", name="s", agent="a")
    navigate_to_route(sign_in(page, api), f"#/eval_suites/{suite['id']}/scenarios/new")
    fill_inputs(page, {"Name": "echo", "Message": "Go.", "Tools that are not called": "api__typo"})
    add_row(page, "value", SECRET_ROW)
    click_button(page, "Create")
    control = get_input(page, "Tools that are not called")
    expect(control).to_have_accessible_description(re.compile("no tool api__typo"))
    control.fill("")
    click_button(page, "Create")
    expect(page.locator("h1")).to_have_text("echo")
    add_row(page, "value", {"Name": "region", "Value": "eu"})
    click_button(page, "Save")
    expect(page.get_by_text("Version 2")).to_be_visible()
    scenario = api.get("/eval_suites/s/scenarios/echo").json()
    assert scenario["tool_variables"] == {"region": "eu"}
    assert scenario["tool_variable_secrets"] == STORED_SECRETS

    navigate_to_route(page, f"#/eval_suites/{suite['id']}")
    click_button(page, "Run")
    click_button(page.get_by_role("dialog"), "Run")
    expect(page.locator("main")).to_contain_text("Every expectation held.")
    assert [(request.path, request.headers.get("x-code")) for request in upstream.requests] == [
        ("/", SECRET)
    ]
    assert SECRET not in page.content() + model.received_text


def test_connector_in_a_toolset_is_not_deleted(page, api, echo_tool):
    create_record(api, "toolsets", name="shop", tools=["api__t"])
    navigate_to_route(sign_in(page, api), "#/api_connectors/t")
    click_button(page, "Delete")
    click_button(page, "Delete connector")
    expect(page.get_by_text("api__t is used by toolsets/shop.")).to_be_visible()


def test_user_with_a_schedule_is_not_deleted_but_can_be_revoked(page, admin, manager_schedule):
    username = manager_schedule["user"]
    navigate_to_route(sign_in(page, admin), f"#/users/{username}")
    click_button(page, "Delete")
    click_button(page, "Delete user")
    expect(page.get_by_text(f"is used by schedules/{manager_schedule['name']}")).to_be_visible()
    click_button(page.get_by_role("dialog"), "Close")
    click_button(page, "Revoke access")
    click_button(page, "Revoke")
    expect(page.locator("h1")).to_have_text("Users")
    navigate_to_route(page, f"#/schedules/{manager_schedule['id']}")
    expect(get_card(page, "Runs")).to_contain_text(f"Deleted user {username}")
