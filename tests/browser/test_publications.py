from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible, save_screenshots
from tests.browser.steps import click_button, fill_inputs, get_card
from tests.harness.api import call_tool_ok, create_connector
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.composite_tools import create_record


def test_changed_tool_is_published_and_the_installer_takes_it(open_page, stack, api, upstream):
    installer = stack.create_organization_client()
    create_connector(api, upstream.url, auth={"type": "bearer", "token": "publisher-token"})
    fields = {"credential": "installer", "organizations": [installer.organization["name"]]}
    create_record(api, "publications", name="p", tool="api__t", **fields)
    installer_page = sign_in(open_page(), installer)
    navigate_to_route(installer_page, "#/offers")
    offer = installer_page.get_by_role("row").filter(has_text=api.organization["name"])
    dialog, installed = installer_page.get_by_role("dialog"), get_card(installer_page, "Installed")
    click_button(offer, "Install")
    click_button(dialog, "Install")
    expect(dialog.locator(".error:not(:empty)")).to_be_visible()
    fill_inputs(dialog, {"Token": "first-token"})
    click_button(dialog, "Install")
    click_button(installed, "Edit")
    fill_inputs(dialog, {"Token": "second-token"})
    click_button(dialog, "Save")
    expect(installer_page.get_by_text("Saved.")).to_be_visible()

    api.patch("/api_connectors/t", json={"http_url": f"{upstream.url}/v2"}).raise_for_status()
    publisher_page = sign_in(open_page(), api)
    navigate_to_route(publisher_page, "#/publications/p")
    expect(publisher_page.get_by_text("has changed since it was published")).to_be_visible()
    assert_accessible(publisher_page)
    save_screenshots(publisher_page, "publication")
    click_button(publisher_page, "Save")
    expect(get_card(publisher_page, "Installed by")).to_contain_text("Has not taken the update")

    expect(installed).to_contain_text("Update available")
    assert_accessible(installer_page)
    save_screenshots(installer_page, "offers")
    click_button(installed, "Update")
    click_button(dialog, "Update")
    expect(installed).to_contain_text("Up to date")
    call_tool_ok(installer, "api__p")
    (request,) = upstream.requests
    assert (request.path, request.headers["Authorization"]) == ("/v2", "Bearer second-token")
