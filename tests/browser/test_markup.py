"""Markup from a tool, a form or a job executes no script, with or without the CSP."""

import pytest
from playwright.sync_api import expect

from tests.browser.steps import click_button, fill_inputs, get_card, get_input
from tests.harness.api import create_connector
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.forms import build_field
from tests.harness.jobs import build_debug_task

MARKUP = (
    "<b>bold</b><script>window.ran=1</script><img src=/loaded onerror=window.ran=1>"
    "<svg onload=window.ran=1></svg><iframe srcdoc='<script>top.ran=1</script>'></iframe>"
    "<a href=javascript:window.ran=1 onclick=window.ran=1>link</a>"
)


@pytest.fixture(params=[False, True], ids=["with the policy", "without it"])
def page(open_page, request):
    page, urls = open_page(bypass_csp=request.param), []
    page.on("request", lambda page_request: urls.append(page_request.url))
    yield page
    assert not [url for url in urls if url.endswith("/loaded")]


def assert_inert(page):
    assert page.locator("main :is(script, img, iframe, [onload], [onclick])").count() == 0
    assert page.evaluate("window.ran") is None


def test_markup_in_description_and_result_is_inert(page, api, upstream):
    upstream.default = lambda request: MARKUP
    create_connector(api, upstream.url, description=MARKUP)
    sign_in(page, api)
    for route in "#/tools", "#/api_connectors", "#/playground?tool=api__t":
        navigate_to_route(page, route)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert_inert(page)
    click_button(page, "Call")
    expect(get_card(page, "The model saw")).to_contain_text(MARKUP)
    assert_inert(page)


def test_markup_in_html_field_and_job_output_is_inert(page, operator, add_form, add_playbook):
    form = add_form(
        build_field("typed", help=MARKUP),
        build_field("preview", "html", expression="'<i>Hello</i> $(typed)'"),
        playbook=add_playbook(build_debug_task("{{ typed }}")),
        description=MARKUP,
    )
    navigate_to_route(sign_in(page, operator), f"#/forms/{form}")
    fill_inputs(page, {"typed": MARKUP})
    expect(get_input(page, "preview").locator("b")).to_have_text("bold")
    get_input(page, "preview").get_by_text("link").click()
    assert_inert(page)
    click_button(page, "Launch")
    expect(get_input(page, "Output")).to_contain_text(MARKUP)
    assert_inert(page)
