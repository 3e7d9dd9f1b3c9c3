from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible, save_screenshots
from tests.browser.steps import add_row, click_button, fill_inputs, get_card, get_input
from tests.harness.api import create_connector
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.composite_tools import build_string_schema, create_record

ANSWER, REQUIRED_HINT = "Two desks are open.", "Required call variables: account"


def test_schedule_and_evaluation_list_variables_and_show_outcomes(page, api, upstream, start_model):
    url = upstream.url + "/{@account}"
    create_connector(api, url, call_variables=build_string_schema("account"))
    model = start_model(lambda _: ANSWER)
    create_record(api, "agents", name="a", model=model.name, tools=["api__t"])
    navigate_to_route(sign_in(page, api), "#/schedules/new")
    fill_inputs(page, {"Name": "yearly", "Cron": "0 0 1 1 *", "Kind": "An agent", "Agent": "a"})
    expect(page.get_by_text(REQUIRED_HINT)).to_be_visible()
    click_button(page, "Create")
    expect(get_input(page, "Message")).to_have_attribute("aria-invalid", "true")
    fill_inputs(page, {"Message": "Go."})
    click_button(page, "Create")
    expect(page.get_by_text("api__t requires account")).to_be_visible()
    add_row(page, "value", {"Name": "account", "Value": "A-1"})
    click_button(page, "Create")
    expect(page.locator("h1")).to_have_text("yearly")
    assert_accessible(page)
    save_screenshots(page, "schedule")
    click_button(page, "Run now")
    expect(get_card(page, "Answer")).to_contain_text(ANSWER)

    create_record(api, "eval_suites", name="support", agent="a")
    scenario = {"name": "chairs", "input": "Go.", "expect": {"contains": "chairs"}}
    create_record(api, "eval_suites/support/scenarios", **scenario)
    navigate_to_route(page, "#/eval_suites/support")
    click_button(page, "Run")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(REQUIRED_HINT)
    add_row(page, "value", {"Name": "account", "Value": "A-1"})
    click_button(dialog, "Run")
    expect(page.locator(".title .badge.danger")).to_have_text("0 of 1 passed")
    expect(page.locator("h1")).to_have_text("support")
    assert_accessible(page)
    save_screenshots(page, "evaluation")
    navigate_to_route(page, "#/runs")
    expect(page.get_by_role("row").filter(has_text="support")).to_contain_text("0 of 1 passed")
