"""The console assigns an error to an input by `field` and `path`, whatever the message says."""

import pytest
from playwright.sync_api import expect

from tests.browser.steps import click_button, fill_inputs, get_input
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.composite_tools import create_record

ERRORS = [
    {"field": "request", "path": "request.headers.X-Id", "message": "Unlike request.query."},
    {"field": "http_url", "path": "http_url", "message": "name is not the cause."},
]


def test_a_nested_validation_error_is_shown_at_its_input(page, api):
    suite = create_record(api, "eval_suites", name="s")
    navigate_to_route(sign_in(page, api), f"#/eval_suites/{suite['id']}/scenarios/new")
    fill_inputs(page, {"Name": "echo", "Message": "Go.", "It matches the regex": "("})
    with page.expect_response(lambda response: response.status == 422) as response:
        click_button(page, "Create")
    [error] = response.value.json()["errors"]
    assert (error["field"], error["path"]) == ("expect", "expect.matches")
    expect(get_input(page, "It matches the regex")).to_have_accessible_description(
        "This is not a regular expression."
    )


@pytest.mark.parametrize(
    "body",
    [
        {"detail": "Invalid.", "errors": ERRORS},
        {"error": "Invalid.", "details": {"errors": ERRORS}},
    ],
    ids=["problem_details", "api_v2"],
)
def test_the_message_does_not_select_the_input(page, api, body):
    navigate_to_route(sign_in(page, api), "#/api_connectors/new")
    page.route("**/api_connectors", lambda route: route.fulfill(status=422, json=body))
    click_button(page, "Create")
    expect(get_input(page, "Headers")).to_have_accessible_description("Unlike request.query.")
    expect(get_input(page, "URL")).to_have_accessible_description("name is not the cause.")
    expect(page.locator("[aria-invalid]")).to_have_count(2)
