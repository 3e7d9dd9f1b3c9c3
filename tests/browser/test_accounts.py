from playwright.sync_api import expect

from tests.browser.steps import click_button, fill_inputs
from tests.harness.api import assert_created
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.forms import make_unique_name
from tests.harness.sessions import create_password_user, create_signed_in_client


def test_new_credential_uses_the_default_tls_mode(page, admin):
    name = make_unique_name("db")
    navigate_to_route(sign_in(page, admin), "#/credentials/new")
    fill_inputs(page, {"Name": name, "Host": "db.internal"})
    click_button(page, "Create")
    expect(page.locator("h1")).to_have_text(name)
    assert admin.get(f"/credentials/{name}").json()["secure"] is None
    modes = [("Never", False), ("Always", True), ("Unless the host is local", None)]
    for version, (label, expected) in enumerate(modes, 2):
        fill_inputs(page, {"Require verified TLS": label})
        click_button(page, "Save")
        expect(page.get_by_text(f"Version {version}")).to_be_visible()
        assert admin.get(f"/credentials/{name}").json()["secure"] is expected


def test_revoking_the_keys_that_a_user_created(page, stack, admin):
    credentials = create_password_user(admin)
    user = admin.patch(f"/users/{credentials['username']}", json={"role": "manager"}).json()
    key = assert_created(create_signed_in_client(stack, **credentials).post("/keys", json={}))[
        "key"
    ]
    navigate_to_route(sign_in(page, admin), f"#/users/{user['id']}")
    click_button(page, "Revoke created keys")
    click_button(page, "Revoke")
    expect(page.get_by_text("Keys revoked: 1.")).to_be_visible()
    assert stack.create_client(key).get("/tools").status_code == 401
