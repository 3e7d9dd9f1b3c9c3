import pytest
from playwright.sync_api import expect

from tests.browser.steps import click_button, fill_inputs
from tests.harness.api import create_connector
from tests.harness.chromium import navigate_to_route, sign_in


@pytest.mark.parametrize(
    "fields",
    [
        {"type": "oauth2_client_credentials", "audience": "orders", "resource": "urn:orders"},
        {"type": "oauth2_token_exchange", "audience": "orders", "subject_token_type": "jwt"},
    ],
)
def test_editor_retains_every_field_of_an_oauth_credential(page, api, upstream, fields):
    client = {"token_url": upstream.url, "client_id": "sidelane", "client_secret": "fake-secret"}
    record = create_connector(api, upstream.url, auth=client | fields)
    navigate_to_route(sign_in(page, api), f"#/api_connectors/{record['id']}")

    fill_inputs(page, {"Scope": "read"})
    click_button(page, "Save")

    expect(page.get_by_text("Version 2")).to_be_visible()
    assert api.get("/api_connectors/t").json()["auth"] == record["auth"] | {"scope": "read"}
