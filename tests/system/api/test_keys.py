import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.harness.api import (
    TOKEN,
    VALUES,
    assert_created,
    assert_rejected,
    build_orders_connector,
    call_tool_ok,
    create_connector,
    create_key_client,
    post_call,
)


@pytest.mark.parametrize("headers", [{"Authorization": ""}, {"Authorization": "Bearer sl_wrong"}])
def test_request_needs_a_known_key(api, headers):
    assert_rejected(api.get("/tools", headers=headers), 401)
    assert_rejected(post_call(api, headers=headers), 401)


@pytest.mark.parametrize(
    ("scopes", "allowed"),
    [(None, {"call"}), (["read"], {"audit", "usage"}), (["manage"], {"keys", "connectors"})],
)
def test_each_scope_grants_only_its_permissions(stack, api, upstream, scopes, allowed):
    create_connector(api, upstream.url)
    key = create_key_client(stack, api, scopes=scopes)
    responses = {
        "call": post_call(key),
        "audit": key.get("/audit"),
        "usage": key.get("/usage"),
        "keys": key.get("/keys"),
        "connectors": key.patch("/api_connectors/t", json={}),
        "organizations": key.get("/organizations"),
        "rotation": key.post("/vault/rotate"),
    }
    statuses = {name: response.status_code for name, response in responses.items()}
    assert statuses == {name: 200 if name in allowed else 403 for name in responses}


def test_key_secret_is_returned_only_at_creation(stack, api):
    key = create_key_client(stack, api, name="billing app")
    assert "key" not in api.get("/keys/billing app").json()
    assert key.key not in api.get("/keys").text


def test_policy_limits_what_is_listed_and_called(stack, api, upstream):
    for name in "read_a", "write_a":
        create_connector(api, upstream.url, name)
    key = create_key_client(stack, api, policy={"tools": ["api__read_*"]})

    assert [tool["name"] for tool in key.get("/tools").json()["data"]] == ["api__read_a"]
    assert not call_tool_ok(key, "api__read_a")["is_error"]
    # The response does not reveal whether a forbidden tool exists.
    assert assert_rejected(post_call(key, "api__write_a"), 403) == assert_rejected(
        post_call(key, "api__x"), 403
    )

    api.patch(f"/keys/{key.record['id']}", json={"policy": {"tools": []}})
    assert_rejected(post_call(key, "api__read_a"), 403)


def test_rate_limit_sets_retry_after(stack, api):
    key = create_key_client(stack, api, policy={"requests_per_minute": 3})
    responses = [key.get("/tools") for _ in range(4)]
    assert [response.status_code for response in responses] == [200, 200, 200, 429]
    assert 1 <= int(responses[-1].headers["retry-after"]) <= 20
    assert api.get("/tools").status_code == 200


def test_key_stops_working_when_it_expires_or_is_revoked(stack, api, wait_until):
    expires_at = datetime.now(UTC) + timedelta(seconds=1.5)
    expiring, revoked = (
        create_key_client(stack, api, expires_at=expires_at.isoformat()),
        create_key_client(stack, api),
    )
    assert revoked.get("/tools").status_code == 200

    api.delete(f"/keys/{revoked.record['id']}")

    assert_rejected(revoked.get("/tools"), 401)
    wait_until(lambda: expiring.get("/tools").status_code == 401)
    assert datetime.now(UTC) >= expires_at
    assert (
        assert_rejected(api.post("/keys", json={"expires_at": "2030-01-01T00:00"}))[0]
        == "expires_at"
    )


def test_organisations_are_isolated(stack, api, upstream):
    created, other = create_connector(api, upstream.url), stack.create_organization_client()
    trace = call_tool_ok(api)["trace_id"]
    key_id = api.get("/keys").json()["data"][0]["id"]
    for path in f"/api_connectors/{created['id']}", f"/keys/{key_id}":
        for method in "GET", "PATCH", "DELETE":
            assert_rejected(other.request(method, path), 404)
    assert_rejected(other.get(f"/traces/{trace}"), 404)
    assert_rejected(post_call(other), 404)
    assert other.get("/audit?type=tool.called").json()["data"] == []
    assert create_connector(other, upstream.url)["id"] != created["id"]


def test_only_the_admin_key_itself_is_the_admin(stack, admin):
    lookalike = create_key_client(stack, admin, user="admin", scopes=["call", "read", "manage"])
    assert_rejected(lookalike.post("/organizations", json={"name": "mine"}), 403)
    assert_rejected(lookalike.delete("/keys/admin"), 409)
    assert_rejected(lookalike.patch("/keys/admin", json={"scopes": ["call"]}), 409)


def test_deleted_organisation_loses_its_keys_and_its_name_stays_reserved(api, admin):
    name = api.organization["name"]
    assert admin.delete(f"/organizations/{name}").status_code == 204
    assert_rejected(api.get("/tools"), 401)
    assert_rejected(admin.post("/organizations", json={"name": name}), 409)
    assert_rejected(admin.delete("/organizations/default"), 409)


def test_key_minted_while_its_organisation_is_deleted_does_not_outlive_it(stack, api, admin):
    name = api.organization["name"]

    def generate_slow_body():
        yield b"{"
        assert admin.delete(f"/organizations/{name}").status_code == 204
        yield b"}"

    assert_rejected(api.post("/keys", content=generate_slow_body()), 401)
    assert stack.db.records.count_documents({"org": name}) == 0


def test_key_revoked_during_a_request_cannot_create_a_key(stack, api):
    manager = create_key_client(stack, api, scopes=["manage"])

    def generate_slow_body():
        yield b"{"
        assert api.delete(f"/keys/{manager.record['id']}").status_code == 204
        yield b"}"

    assert_rejected(manager.post("/keys", content=generate_slow_body()), 401)
    assert [key["name"] for key in api.get("/keys").json()["data"]] == ["first"]


def test_key_with_bound_values_accepts_only_open_variables(stack, api, upstream):
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    bound_key = create_key_client(stack, api, tool_variables=VALUES)
    partly_bound_key = create_key_client(
        stack, api, tool_variables={"customer_token": TOKEN}, open_variables=["account_id"]
    )

    call_tool_ok(bound_key, "api__orders")
    call_tool_ok(partly_bound_key, "api__orders", variables={"account_id": "B-2"})

    assert [(request.path, request.headers["Authorization"]) for request in upstream.requests] == [
        (f"/v1/accounts/{account}/orders", f"Bearer {TOKEN}") for account in ("A-10442", "B-2")
    ]
    assert bound_key.record["tool_variables"] == {name: {"has_value": True} for name in VALUES}
    for key, name in (
        (bound_key, "account_id"),
        (partly_bound_key, "customer_token"),
        (partly_bound_key, "other"),
    ):
        response = post_call(key, "api__orders", variables={name: "x"})
        assert assert_rejected(response)[0] == f"tool_variables.{name}"
    manager = {"tool_variables": VALUES, "scopes": ["call", "manage"]}
    assert assert_rejected(api.post("/keys", json=manager))[0] == "scopes"


def test_call_is_rejected_if_its_key_is_revoked_during_the_upload(stack, api, upstream):
    create_connector(api, upstream.url)
    key = create_key_client(stack, api)

    def generate_slow_body():
        yield b"{"
        time.sleep(0.6)
        api.delete(f"/keys/{key.record['id']}")
        yield b"}"

    assert_rejected(key.post("/tools/api__t/call", content=generate_slow_body()), 401)
    assert upstream.requests == []
