"""Outdated publications, unknown organisations, and an installer's credential."""

import pytest

from tests.harness.api import assert_created, assert_rejected, call_tool_ok, create_connector
from tests.harness.composite_tools import create_record


def build_auth(token):
    return {"auth": {"type": "bearer", "token": token}}


def publish_connector(api, installer, url, credential):
    create_connector(api, url, **build_auth("first-token"))
    fields = {"credential": credential, "organizations": [installer.organization["name"]]}
    return create_record(api, "publications", name="p", tool="api__t", **fields)


@pytest.mark.parametrize("credential", ["travels", "installer", "none"])
def test_publication_is_outdated_until_a_published_change_is_saved(
    stack, api, upstream, credential
):
    installer = stack.create_organization_client()
    assert not publish_connector(api, installer, upstream.url, credential)["is_outdated"]
    for change, expected in [
        (build_auth("second-token"), credential == "travels"),
        ({"http_url": f"{upstream.url}/v2"}, True),
    ]:
        api.patch("/api_connectors/t", json=change).raise_for_status()
        assert api.get("/publications/p").json()["is_outdated"] is expected
        assert api.patch("/publications/p", json={}).json()["is_outdated"] is False


def test_organizations_must_exist_when_they_are_added(stack, admin, api, upstream):
    installer = stack.create_organization_client()
    publish_connector(api, installer, upstream.url, "none")
    response = api.patch("/publications/p", json={"organizations": ["no-such-organization"]})
    assert assert_rejected(response)[0] == "organizations"
    admin.delete(f"/organizations/{installer.organization['name']}").raise_for_status()
    assert api.patch("/publications/p", json={}).status_code == 200


def test_installer_needs_a_credential_and_can_replace_it(stack, api, upstream):
    installer = stack.create_organization_client()
    publication = publish_connector(api, installer, upstream.url, "installer")
    path, no_auth = f"/publications/{publication['id']}/install", {"auth": {"type": "none"}}
    assert assert_rejected(installer.post(path, json=no_auth))[0] == "auth"
    assert_created(installer.post(path, json=build_auth("own-token")))
    assert assert_rejected(installer.post("/installations/p/upgrade", json=no_auth))[0] == "auth"
    installer.post("/installations/p/upgrade", json=build_auth("new-token")).raise_for_status()
    call_tool_ok(installer, "api__p")
    assert upstream.requests[-1].headers["Authorization"] == "Bearer new-token"
