"""`POST /COLLECTION/REF/versions/N/restore`."""

import pytest

from sidelane import Client
from tests.harness.api import assert_rejected, call_tool_ok, create_connector
from tests.harness.composite_tools import create_record

PATH = "/api_connectors/t"
KEEP = {"$keep": True}


def restore_version(api, version=1, path=PATH, **secrets):
    return api.post(f"{path}/versions/{version}/restore", json=secrets or None)


def build_secret_fields(token, key):
    return {
        "auth": {"type": "bearer", "token": token},
        "install_values": {"key": {"type": "secret", "value": key}},
        "request": {"headers": {"X-Key": "{$key}"}},
    }


def get_sent_secrets(api, upstream):
    call_tool_ok(api)
    headers = upstream.requests[-1].headers
    return headers["Authorization"].removeprefix("Bearer "), headers["X-Key"]


def test_every_field_is_restored_and_unchanged_secrets_are_kept(api, upstream):
    first = create_connector(api, upstream.url, **build_secret_fields("first-token", "first-key"))
    changes = {"name": "u", "http_url": upstream.url + "/wrong", "result_filter": ".items"}
    api.patch(PATH, json=changes).raise_for_status()

    response = restore_version(api, path="/api_connectors/u")
    assert response.headers["etag"] == '"3"'
    assert response.json() | {"version": 1, "updated_at": first["updated_at"]} == first
    assert get_sent_secrets(api, upstream) == ("first-token", "first-key")


def test_each_replaced_secret_is_named_and_can_be_given_or_kept(api, upstream, leaks):
    create_connector(api, upstream.url, **build_secret_fields("first-token", "first-key"))
    api.patch(PATH, json=build_secret_fields("second-token", "second-key")).raise_for_status()

    response = restore_version(api)
    assert response.status_code == 422
    errors = {error["path"]: error["message"] for error in response.json()["errors"]}
    assert errors.keys() == {"secrets.auth.token", "secrets.install_values.key.value"}
    assert "auth.token must be given again" in errors["secrets.auth.token"]
    assert "auth.token" in assert_rejected(restore_version(api, secrets={"token": "x"}))[1]
    assert api.get(PATH).json()["version"] == 2

    token = leaks.create_canary()
    secrets = {"auth.token": token, "install_values.key.value": KEEP}
    assert token not in restore_version(api, secrets=secrets).raise_for_status().text
    assert get_sent_secrets(api, upstream) == (token, "second-key")
    leaks.assert_no_leaks()


@pytest.mark.parametrize("reason", ["another origin", "no longer stored"])
def test_keep_is_rejected_if_the_stored_secret_cannot_be_used(
    api, upstream, start_upstream, reason
):
    auth = {"type": "bearer", "token": "first-token"}
    create_connector(api, upstream.url, auth=auth)
    moved = {"http_url": start_upstream().url, "auth": auth}
    api.patch(PATH, json=moved if reason == "another origin" else {"auth": None}).raise_for_status()
    assert reason in assert_rejected(restore_version(api, secrets={"auth.token": KEEP}))[1]


def test_the_version_the_precondition_and_the_scope_are_checked(api):
    create_record(api, "scripts", name="s", source="1")
    assert restore_version(api, 2, "/scripts/s").status_code == 404
    assert restore_version(api, 0, "/scripts/s").status_code == 422
    path = "/scripts/s/versions/1/restore"
    assert api.post(path, headers={"If-Match": '"7"'}).status_code == 412
    key = create_record(api, "keys", name="caller", scopes=["call"])["key"]
    assert api.post(path, headers={"Authorization": f"Bearer {key}"}).status_code == 403


def test_a_publication_is_restored_only_with_its_tool(api, upstream):
    create_connector(api, upstream.url)
    first = create_record(api, "publications", name="p", tool="api__t", organizations=["default"])
    api.patch(PATH, json={"description": "Changed."}).raise_for_status()
    api.patch("/publications/p", json={}).raise_for_status()
    assert restore_version(api, path="/publications/p").status_code == 409
    restore_version(api).raise_for_status()
    assert restore_version(api, path="/publications/p").json()["definition"] == first["definition"]


def test_the_client_restores_a_version(api):
    create_record(api, "scripts", name="s", source="1")
    api.patch("/scripts/s", json={"source": "2"}).raise_for_status()
    with Client(str(api.base_url), api.key) as client:
        restored = client.collection("scripts").restore("s", 1, if_version=2)
    assert (restored.version, restored["source"]) == (3, "1")
