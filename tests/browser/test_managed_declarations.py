from playwright.sync_api import expect

from tests.harness.api import create_connector
from tests.harness.chromium import navigate_to_route, sign_in


def test_member_of_a_set_is_shown_as_managed_elsewhere(page, api, upstream):
    unmanaged = create_connector(api, upstream.url)
    declared = {"collection": "api_connectors", "body": {"name": "m", "http_url": upstream.url}}
    body = {"set": "kubernetes:team/ApiConnector/m", "declarations": [declared]}
    [managed] = api.post("/apply", json=body).json()["data"]

    navigate_to_route(sign_in(page, api), f"#/api_connectors/{managed['id']}")
    expect(page.get_by_text("Change the Kubernetes resource team/ApiConnector/m")).to_be_visible()
    navigate_to_route(page, f"#/api_connectors/{unmanaged['id']}")
    expect(page.get_by_text("Managed elsewhere")).to_have_count(0)
    navigate_to_route(page, "#/api_connectors")
    expect(page.get_by_text("Managed elsewhere", exact=True)).to_have_count(1)
