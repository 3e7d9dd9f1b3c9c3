"""Behaviour that every list and editor shares."""

from playwright.sync_api import expect

from tests.browser.steps import click_button, click_link, fill_inputs, get_input
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.composite_tools import create_record

SET_HIDDEN = """(hidden) => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""
IS_UNLOAD_PREVENTED = "!dispatchEvent(new Event('beforeunload', { cancelable: true }))"


def test_leaving_an_edited_form_asks_first(page, api):
    script = create_record(api, "scripts", name="total", source="1")
    navigate_to_route(sign_in(page, api), f"#/scripts/{script['id']}")
    editor_url, dialog = page.url, page.get_by_role("dialog", name="Discard your changes?")
    assert not page.evaluate(IS_UNLOAD_PREVENTED)
    fill_inputs(page, {"Source": "2"})
    assert page.evaluate(IS_UNLOAD_PREVENTED)

    for leave_page in (lambda: click_link(page, "Try it"), page.go_back):
        leave_page()
        click_button(dialog, "Keep editing")
        expect(page).to_have_url(editor_url)
        expect(get_input(page, "Source")).to_have_value("2")

    click_button(page, "Save")
    expect(page.get_by_text("Version 2", exact=True)).to_be_visible()
    fill_inputs(page, {"Source": "3"})
    click_link(page, "Aliases")
    click_button(dialog, "Discard")
    expect(page.get_by_role("heading", name="Aliases", exact=True)).to_be_visible()
    assert api.get("/scripts/total").json()["source"] == "2"


def test_a_list_refreshes_only_while_it_is_visible_and_keeps_the_focus(page, api):
    page.clock.install()
    navigate_to_route(sign_in(page, api), "#/scripts")
    expect(page.get_by_text("No script yet")).to_be_visible()
    create_record(api, "scripts", name="first", source="1")
    page.clock.fast_forward(5000)
    page.get_by_role("link", name="first").focus()
    create_record(api, "scripts", name="second", source="1")
    page.clock.fast_forward(5000)
    expect(page.get_by_role("link", name="second")).to_be_visible()
    expect(page.get_by_role("link", name="first")).to_be_focused()

    urls = []
    page.evaluate(SET_HIDDEN, True)
    page.on("request", lambda request: urls.append(request.url))
    page.clock.run_for(20_000)
    navigate_to_route(page, "#/aliases")
    with page.expect_response("**/aliases?*"):
        page.evaluate(SET_HIDDEN, False)
    page.clock.run_for(20_000)
    assert not [url for url in urls if "/scripts" in url]
