"""Retries after a lost response, and jobs that someone else requested."""

import pytest
from playwright.sync_api import expect

from tests.browser.steps import click_button, fill_inputs, get_card
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.forms import (
    build_expression_field,
    call_form_tool,
    create_user_client,
    make_unique_name,
)
from tests.harness.jobs import (
    create_tool_form,
    format_future_time,
    plan_run,
    run_job,
    wait_for_schedule_run,
)


@pytest.fixture
def form(admin, add_form, upstream):
    return create_tool_form(admin, add_form, upstream, build_expression_field("at", "Date.now()"))


def press_and_drop_response(page, container, button, url_pattern):
    def drop_response(route):
        assert route.fetch().ok
        route.abort()

    page.route(url_pattern, drop_response, times=1)
    click_button(container, button)
    expect(page.get_by_text("The gateway cannot be reached.")).to_be_visible()


def test_launch_is_retried_without_a_second_job(page, stack, operator, form):
    navigate_to_route(sign_in(page, operator), f"#/forms/{form}")
    with page.expect_response("**/resolve_field"):
        press_and_drop_response(page, page, "Launch", "**/launch_job")
    expect(page.get_by_role("button", name="Launch")).not_to_have_attribute("aria-busy", "true")
    click_button(page, "Launch")
    expect(page.locator(".title .badge")).to_have_text("success")
    assert stack.db.jobs.count_documents({"form": form}) == 1


def test_relaunch_is_retried_without_a_second_job(page, stack, operator, form):
    navigate_to_route(sign_in(page, operator), f"#/jobs/{run_job(operator, form)['id']}")
    click_button(page, "Relaunch")
    click_button(page, "Go on")
    expect(page.get_by_role("dialog")).to_contain_text("Payload hash")
    press_and_drop_response(page, page, "Launch", "**/relaunch_job")
    click_button(page, "Relaunch")
    click_button(page, "Go on")
    click_button(page, "Launch")
    expect(page.get_by_text("Relaunch of")).to_be_visible()
    assert stack.db.jobs.count_documents({"form": form}) == 2


def test_plan_and_run_now_are_retried_without_a_second_run(page, stack, operator, form):
    navigate_to_route(sign_in(page, operator), f"#/forms/{form}")
    click_button(page, "Run later")
    fill_inputs(page, {"Name of this run": make_unique_name("p"), "When": "2090-01-01T22:00"})
    press_and_drop_response(page, page, "Plan", "**/plan_job")
    click_button(page, "Plan")
    row = page.get_by_role("row").filter(has_text=f"{form}, as")
    expect(row).to_have_count(1)
    press_and_drop_response(page, row, "Run now", "**/launch")
    click_button(row, "Run now")
    expect(page.get_by_text("was queued")).to_be_visible()
    assert stack.db.runs.count_documents({"target": form}) == 1


def test_run_now_as_another_user_is_confirmed_and_shown(page, stack, operator, form, wait_until):
    planned, other = plan_run(operator, form, 0), create_user_client(stack, "local/schedulers")
    first_job_id = wait_for_schedule_run(operator, planned["id"])["lastJob"]
    navigate_to_route(sign_in(page, other), "#/planner")
    row = page.get_by_role("row").filter(has_text=planned["name"])
    click_button(row, "Run now")
    click_button(page, "Cancel")
    assert stack.db.runs.count_documents({"target": form}) == 1
    click_button(row, "Run now")
    click_button(page, f"Run as {operator.username}")
    job = wait_until(lambda: stack.db.jobs.find_one({"form": form, "_id": {"$gt": first_job_id}}))
    navigate_to_route(page, f"#/jobs/{job['_id']}")
    expect(page.locator("dt:text-is('Run now by') + dd")).to_have_text(other.username)


def test_a_schedules_author_gets_no_approve_button(page, stack, admin, add_form, upstream):
    form = create_tool_form(
        admin, add_form, upstream, approval={"roles": ["operator"], "title": "Gate"}
    )
    author = create_user_client(stack, "local/schedulers", "local/operators")
    schedule = call_form_tool(
        author,
        "create_schedule",
        form=form,
        name=make_unique_name("s"),
        run_at=format_future_time(0),
    )
    job_id = wait_for_schedule_run(author, schedule["id"])["lastJob"]
    navigate_to_route(sign_in(page, author), f"#/jobs/{job_id}")
    expect(get_card(page, "Gate")).to_contain_text("Another user decides")
    expect(page.locator("dt:text-is('Requested by') + dd")).to_have_text(author.username)
    # Otherwise every operator in later tests would see this job.
    assert admin.post(f"/api/v2/job/{job_id}/reject").status_code == 200
