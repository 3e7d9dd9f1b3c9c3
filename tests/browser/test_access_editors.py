"""Passwords, roles, keys, policies, issuers, OAuth clients, connections and models."""

import re

from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible, save_screenshots
from tests.browser.steps import add_row, click_button, click_link, fill_inputs, get_card, get_input
from tests.harness.api import build_object_schema, create_connector, post_call
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.composite_tools import create_record
from tests.harness.connections import (
    CONFIRMATION_URL,
    PUBLIC_URL,
    USER_AUTH,
    build_oauth_client,
    connect_account,
    create_end_user_client,
)
from tests.harness.fakes.authorization_server import FakeAuthorizationServer
from tests.harness.sessions import PASSWORD, create_password_user, create_signed_in_client


def check_page(page, name):
    assert_accessible(page)
    save_screenshots(page, name)


def expect_field_error(container, label, text):
    expect(get_input(container, label)).to_have_accessible_description(re.compile(text))


def submit_and_wait(page, label, version):
    click_button(page, label)
    expect(page.get_by_text(f"Version {version}", exact=True)).to_be_visible()


def sign_in_with_password(page, stack, credentials):
    page.goto(f"{stack.url}/console")
    fill_inputs(page, {"Username": credentials["username"], "Password": credentials["password"]})
    page.keyboard.press("Enter")
    page.locator(".shell h1").wait_for()


def test_manager_changes_own_password_and_stays_signed_in(page, stack, admin):
    user, new_password = create_password_user(admin, role="manager"), "another long passphrase"
    sign_in_with_password(page, stack, user)
    navigate_to_route(page, f"#/users/{user['username']}")
    expect(page.get_by_label("Password", exact=True)).to_be_hidden()
    page.get_by_role("button", name="Change your password").press("Enter")
    dialog = page.get_by_role("dialog")
    for current, new, repetition, label, text in [
        (PASSWORD, new_password, "typo", "New password again", "differ"),
        (PASSWORD, "short", "short", "New password", "12 to 1024"),
        ("wrong", new_password, new_password, "Current password", "wrong"),
    ]:
        values = {"Current password": current, "New password": new}
        fill_inputs(dialog, values | {"New password again": repetition})
        page.keyboard.press("Enter")
        expect_field_error(dialog, label, text)
    check_page(page, "password")
    fill_inputs(dialog, {"Current password": PASSWORD})
    page.keyboard.press("Enter")
    expect(page.get_by_text("Your password is changed")).to_be_visible()
    expect(page.get_by_text("Version 2")).to_be_visible()
    fill_inputs(page, {"Groups": "local/operators"})
    submit_and_wait(page, "Save", 3)
    create_signed_in_client(stack, **user | {"password": new_password})


def test_viewer_is_offered_no_form(page, stack, admin):
    sign_in_with_password(page, stack, create_password_user(admin, role="viewer"))
    menu = page.get_by_role("navigation")
    expect(menu).to_contain_text("Audit")
    expect(menu).not_to_contain_text(re.compile("Forms|Playground|Keys"))
    navigate_to_route(page, "#/keys/new")
    expect(page.locator("main")).to_contain_text("You do not have permission")
    expect(page.locator("main form")).to_have_count(0)


def test_key_has_budgets_and_an_end_user_and_is_searched_on_the_server(page, api):
    navigate_to_route(sign_in(page, api), "#/keys/new")
    values = {"Name": "shop", "End user": "ada", "Tool calls a day": "0"}
    fill_inputs(page, values | {"Tokens a day per end user": "5000"})
    click_button(page, "Create")
    expect(get_input(page, "Tool calls a day")).to_have_attribute("aria-invalid", "true")
    fill_inputs(page, {"Tool calls a day": "100"})
    click_button(page, "Create")
    click_button(page, "Done")
    expect(page.locator("h1")).to_have_text("shop")
    check_page(page, "key")
    fill_inputs(page, {"Requests a minute": "5"})
    submit_and_wait(page, "Save", 2)
    key = api.get("/keys/shop").json()
    assert key["end_user"] == {"has_value": True}
    assert key["policy"]["calls_per_day"] == 100
    assert key["policy"]["per_end_user"]["tokens_per_day"] == 5000

    click_button(page, "Remove")
    fill_inputs(page, {"approve": True, "Expires": "2020-01-01T00:00"})
    click_button(page, "Save")
    submit_and_wait(page, "Unbind", 3)
    key = api.get("/keys/shop").json()
    assert "end_user" not in key and key["scopes"] == ["call", "approve"]

    navigate_to_route(page, "#/keys")
    expect(page.get_by_role("row").filter(has_text="shop")).to_contain_text("expired")
    check_page(page, "keys")
    fill_inputs(page, {"Name starts with": "sh"})
    with page.expect_request(re.compile(r"/keys\?name_prefix=sh&limit=50")):
        page.keyboard.press("Enter")
    expect(page.locator("tbody .name")).to_have_text(["shop"])


def test_policy_is_created_tested_and_enforced(page, api, upstream):
    parameters = build_object_schema(amount={"type": "number"})
    create_connector(api, upstream.url, parameters=parameters)
    navigate_to_route(sign_in(page, api), "#/policies/new")
    fill_inputs(page, {"Name": "large", "Tools": "api__t", "Condition": "arguments.amount >"})
    fill_inputs(page, {"Effect": "Require approval", "Approver": "The application's own user"})
    click_button(page, "Create")
    expect(get_input(page, "Condition")).to_have_attribute("aria-invalid", "true")
    fill_inputs(page, {"Condition": "arguments.amount > 100", "Message": "Too large."})
    submit_and_wait(page, "Create", 1)
    check_page(page, "policy")

    click_button(page, "Test a call")
    dialog = page.get_by_role("dialog")
    for arguments, expected in {
        '{"amount": 500}': "held for approval",
        '{"amount": 5}': "No policy matches",
        "{}": "The condition failed",
    }.items():
        fill_inputs(dialog, {"Arguments": arguments})
        click_button(dialog, "Test")
        expect(dialog).to_contain_text(expected)
    click_button(dialog, "Close")
    fill_inputs(page, {"Effect": "Deny the call"})
    submit_and_wait(page, "Save", 2)

    navigate_to_route(page, "#/policies")
    fill_inputs(page, {"Tool": "api__t", "Arguments": '{"amount": 500}'})
    click_button(page, "Test")
    expect(get_card(page, "Test a call")).to_contain_text("Too large.")
    check_page(page, "policies")
    assert post_call(api, arguments={"amount": 500}).json()["code"] == "policy_denied"
    assert not upstream.requests


def test_admin_sets_the_allowed_issuers_of_an_organization(page, admin):
    organization = create_record(admin, "organizations", name="with_issuers")
    navigate_to_route(sign_in(page, admin), f"#/organizations/{organization['id']}")
    fill_inputs(page, {"Allowed issuers": '[{"issuer": "https://login.test"}]'})
    submit_and_wait(page, "Save", 2)
    allowed_issuers = admin.get("/organizations/with_issuers").json()["allowed_issuers"]
    assert allowed_issuers == [{"issuer": "https://login.test", "audience": "*"}]


def test_issuer_binds_claims_and_keeps_its_policy(page, api, upstream):
    navigate_to_route(sign_in(page, api), "#/issuers/new")
    values = {"Name": "customers", "Issuer URL": "ftp://127.0.0.1", "Audience": "tools"}
    fill_inputs(page, values | {"Tool calls a day per end user": "50"})
    add_row(page, "variable", {"Variable": "account_id", "Claim": "tenant.id"})
    click_button(page, "Create")
    expect_field_error(page, "Issuer URL", "https URL")
    fill_inputs(page, {"Issuer URL": f"{upstream.url}/{api.organization['name']}"})
    submit_and_wait(page, "Create", 1)
    check_page(page, "issuer")
    assert api.get("/issuers/customers").json()["variables"] == {"account_id": "tenant.id"}
    fill_inputs(page, {"Model access": "Only those listed", "Model names": "small"})
    click_button(page, "Remove variable")
    click_button(page, "Save")
    submit_and_wait(page, "Unbind", 2)
    issuer = api.get("/issuers/customers").json()
    assert (issuer["variables"], issuer["policy"]["models"]) == ({}, ["small"])
    assert issuer["policy"]["per_end_user"]["calls_per_day"] == 50
    navigate_to_route(page, "#/issuers")
    check_page(page, "issuers")


def test_oauth_client_is_created_and_its_connection_is_revoked(page, start_stack, start_upstream):
    stack = start_stack(["gateway", "vault", "dispatch"], env={"SIDELANE_PUBLIC_URL": PUBLIC_URL})
    api, server = stack.create_organization_client(), FakeAuthorizationServer(start_upstream())
    fields = build_oauth_client(server)
    navigate_to_route(sign_in(page, api), "#/oauth_clients/new")
    fill_inputs(page, {"Name": "crm", "Authorization server": server.url, "Scope": "orders"})
    fill_inputs(page, {"Client id": fields["client_id"], "Client secret": fields["client_secret"]})
    fill_inputs(page, {"Confirmation page": CONFIRMATION_URL})
    click_button(page, "Create")
    expect_field_error(page, "Origins", "must list")
    fill_inputs(page, {"Origins": server.url})
    submit_and_wait(page, "Create", 1)
    expect(get_card(page, "Redirect URIs to register")).to_contain_text("/crm/callback")
    check_page(page, "oauth_client")

    create_connector(api, f"{server.url}/api", auth=USER_AUTH)
    alice = create_end_user_client(stack, api, "alice")
    connect_account(stack, alice, "alice")
    assert post_call(alice).status_code == 200
    click_link(page.locator("main"), "Connections")
    expect(page.locator("tbody tr")).to_contain_text(["active"])
    check_page(page, "connections")
    click_button(page, "Revoke")
    click_button(page.get_by_role("dialog"), "Revoke")
    expect(page.get_by_text("No connections")).to_be_visible()
    assert alice.get("/connections").json()["data"] == []

    create_record(api, "issuers", name="customers", issuer=server.url, audience="tools")
    navigate_to_route(page, "#/oauth_clients/crm")
    fill_inputs(page, {"Confirmed by": "A sign-in at an issuer", "Issuer": "customers"})
    fill_inputs(page, {"Client id at the issuer": "console", "Client secret": "rotated-secret"})
    submit_and_wait(page, "Save", 2)
    assert api.get("/oauth_clients/crm").json()["confirmation"]["issuer"] == "customers"


def test_organization_adds_a_model_with_a_fallback(page, api, upstream, start_model):
    shared_model = start_model("Hello.")
    create_record(api, "agents", name="helper", model=shared_model.name)
    navigate_to_route(sign_in(page, api), "#/models/new")
    fill_inputs(page, {"Name": "own", "Base URL": upstream.url, "Fallbacks": "absent"})
    click_button(page, "Create")
    expect_field_error(page, "Fallbacks", "names no model")
    fill_inputs(page, {"Fallbacks": shared_model.name})
    submit_and_wait(page, "Create", 1)
    assert api.get("/models/own").json()["fallbacks"] == [shared_model.name]
    click_link(page.get_by_role("navigation"), "Models")
    expect(get_card(page, "Provided by the deployment")).to_contain_text(shared_model.name)
    expect(page.locator("tbody .name")).to_have_text(["own"])
    check_page(page, "models")
