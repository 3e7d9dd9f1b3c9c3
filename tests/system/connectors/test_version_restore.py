"""Writing back a version whose secret may have been replaced since."""

import pytest

from tests.harness.api import assert_rejected, call_tool_ok, create_connector

PATH = "/api_connectors/t"


def build_secret_fields(field, secret):
    if field == "auth":
        return {"auth": {"type": "bearer", "token": secret}}
    return {
        "install_values": {"key": {"type": "secret", "value": secret}},
        "request": {"headers": {"Authorization": "Bearer {$key}"}},
    }


def get_first_version(api):
    return api.get(f"{PATH}/versions").json()["data"][-1]


def apply_version(api, version):
    body = {k: v for k, v in version.items() if k not in ("id", "version", "updated_at")}
    declarations = [{"collection": "api_connectors", "body": body}]
    return api.post("/apply", json={"declarations": declarations})


@pytest.fixture(params=["auth", "install_values"])
def field(request):
    return request.param


def test_a_placeholder_for_a_replaced_secret_is_rejected(api, upstream, field):
    response = create_connector(
        api, upstream.url + "/right", **build_secret_fields(field, "right-token")
    )
    read_while_current = get_first_version(api)
    wrong_fields = {"http_url": upstream.url + "/wrong"} | build_secret_fields(field, "wrong-token")
    api.patch(PATH, json=wrong_fields).raise_for_status()
    version = get_first_version(api)

    for body in version, read_while_current, response, {field: version[field]}:
        error_field, message = assert_rejected(api.patch(PATH, json=body))
        assert error_field == field and "cannot be restored" in message
    assert "cannot be restored" in assert_rejected(apply_version(api, version))[1]
    assert api.get(PATH).json()["version"] == 2

    api.patch(PATH, json=version | build_secret_fields(field, "right-token")).raise_for_status()
    call_tool_ok(api)
    [request] = upstream.requests
    assert (request.raw_path, request.headers["Authorization"]) == ("/right", "Bearer right-token")


def test_a_placeholder_for_the_stored_secret_is_accepted(api, upstream, field):
    response = create_connector(
        api, upstream.url + "/right", **build_secret_fields(field, "right-token")
    )
    for body in get_first_version(api), response:
        api.patch(PATH, json={"http_url": upstream.url + "/wrong"}).raise_for_status()
        assert api.patch(PATH, json=body).json()[field] == response[field]
    assert apply_version(api, get_first_version(api)).json()["data"][0]["action"] == "unchanged"
    api.patch(PATH, json=api.get(PATH).json()).raise_for_status()
    call_tool_ok(api)
    [request] = upstream.requests
    assert (request.raw_path, request.headers["Authorization"]) == ("/right", "Bearer right-token")


def test_keep_selects_the_current_secret(api, upstream, field):
    create_connector(api, upstream.url, **build_secret_fields(field, "first-token"))
    api.patch(PATH, json=build_secret_fields(field, "second-token")).raise_for_status()
    body = get_first_version(api) | build_secret_fields(field, {"$keep": True})
    api.patch(PATH, json=body).raise_for_status()
    call_tool_ok(api)
    assert upstream.requests[0].headers["Authorization"] == "Bearer second-token"


def test_a_placeholder_from_a_deleted_declaration_is_rejected(api, upstream, field):
    response = create_connector(api, upstream.url, **build_secret_fields(field, "first-token"))
    version = get_first_version(api)
    api.delete(PATH).raise_for_status()
    assert "cannot be restored" in assert_rejected(apply_version(api, version))[1]
    create_connector(api, upstream.url, **build_secret_fields(field, "second-token"))
    for body in response, version:
        assert "cannot be restored" in assert_rejected(api.patch(PATH, json=body))[1]


def test_a_version_stored_without_secret_ids_is_accepted_only_while_current(api, stack, upstream):
    record = create_connector(api, upstream.url, **build_secret_fields("auth", "first-token"))
    stack.db.record_versions.update_many({"record": record["id"]}, {"$unset": {"secret_ids": ""}})
    api.patch(PATH, json=get_first_version(api)).raise_for_status()
    version = get_first_version(api)
    assert version["auth"]["token"] == {"has_value": True, "secret_id": None}
    assert assert_rejected(api.patch(PATH, json=version))[0] == "auth"
