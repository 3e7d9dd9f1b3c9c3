from playwright.sync_api import expect

from tests.browser.steps import add_row, click_button, fill_inputs, get_input
from tests.harness.api import create_key_client
from tests.harness.chromium import navigate_to_route, sign_in

DEFAULT_MODE = "Default: all, or none if the key has bound values"


def get_key(api, name="shop"):
    return api.get(f"/keys/{name}").json()


def save_and_wait(page, version):
    click_button(page, "Save")
    expect(page.get_by_text(f"Version {version}")).to_be_visible()


def test_an_empty_bound_value_is_an_error_and_the_list_shows_bindings(page, stack, api):
    create_key_client(stack, api, name="backend")
    navigate_to_route(sign_in(page, api), "#/keys/new")
    fill_inputs(page, {"Name": "shop"})
    add_row(page, "value", {"Name": "account_id"})
    click_button(page, "Create")
    expect(page.get_by_text("account_id: Enter a value, or remove the row.")).to_be_visible()
    assert api.get("/keys/shop").status_code == 404

    fill_inputs(page, {"Value": "A-1"})
    click_button(page, "Create")
    click_button(page, "Done")
    expect(page.locator("h1")).to_have_text("shop")
    navigate_to_route(page, "#/keys")
    bound_row = page.get_by_role("row").filter(has_text="shop")
    expect(bound_row).to_contain_text("account_id")
    expect(bound_row).to_contain_text("None")
    expect(page.get_by_role("row").filter(has_text="backend")).to_contain_text("Not bound")


def test_a_stored_value_is_unbound_only_after_confirmation(page, stack, api):
    key = create_key_client(stack, api, name="shop", tool_variables={"account_id": "A-1"})
    navigate_to_route(sign_in(page, api), f"#/keys/{key.record['id']}")
    row = page.locator(".row")
    fill_inputs(row, {"Type": "string"})
    click_button(page, "Save")
    expect(page.get_by_text("account_id: Enter a value, or remove the row.")).to_be_visible()

    fill_inputs(row, {"Type": "secret", "Name": "account"})
    click_button(page, "Save")
    expect(page.get_by_text("restore the name account_id")).to_be_visible()

    # A row with no name and no value counts as removed.
    fill_inputs(row, {"Type": "string", "Name": ""})
    click_button(page, "Save")
    expect(page.get_by_role("dialog", name="Unbind account_id?")).to_be_visible()
    click_button(page, "Cancel")
    assert get_key(api)["version"] == 1

    click_button(page, "Remove value")
    click_button(page, "Save")
    click_button(page, "Unbind")
    expect(page.get_by_text("Version 2")).to_be_visible()
    assert get_key(api)["tool_variables"] == {}


def test_editor_sets_preserves_and_resets_policy_models(page, stack, api):
    key = create_key_client(stack, api, name="shop", tool_variables={"account_id": "A-1"})
    navigate_to_route(sign_in(page, api), f"#/keys/{key.record['id']}")
    expect(get_input(page, "Model access")).to_be_visible()
    for version, (values, expected) in enumerate(
        [
            ({"Model access": "Only those listed", "Model names": "small-*"}, ["small-*"]),
            ({"Requests a minute": "5"}, ["small-*"]),
            ({"Model names": ""}, []),
            ({"Requests a minute": "6"}, []),
            ({"Model access": DEFAULT_MODE}, None),
        ],
        start=2,
    ):
        fill_inputs(page, values)
        save_and_wait(page, version)
        record = get_key(api)
        assert record["policy"]["models"] == expected
        assert list(record["tool_variables"]) == ["account_id"]


def test_a_new_key_is_shown_if_the_session_ends_before_the_response(page, api):
    navigate_to_route(sign_in(page, api), "#/keys/new")

    def end_session_then_respond(route):
        response = route.fetch()
        page.context.clear_cookies()
        page.evaluate("dispatchEvent(new Event('sessionend'))")
        expect(page.locator("h1")).to_have_text("Sign in")
        route.fulfill(response=response)

    page.route("**/keys", end_session_then_respond)
    fill_inputs(page, {"Name": "shop"})
    click_button(page, "Create")
    expect(page.get_by_role("dialog")).to_contain_text("Copy this key now")
