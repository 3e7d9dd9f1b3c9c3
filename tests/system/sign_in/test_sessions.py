from datetime import UTC, datetime
from itertools import islice

import pytest

from sidelane_gateway.auth.throttle import MAX_FAILURES_PER_USER_AT_ADDRESS
from tests.harness.api import assert_created, assert_rejected, create_connector, create_key_client
from tests.harness.forms import call_form_tool, make_unique_name
from tests.harness.sessions import (
    CONSOLE_HEADERS,
    create_console_client,
    create_password_user,
    create_signed_in_client,
)


def test_session_has_exactly_the_permissions_of_its_key(stack, api):
    reader = create_key_client(stack, api, scopes=["read"], user="admin")
    browser = create_signed_in_client(stack, key=f" {reader.key}\n")
    session = browser.get("/auth/session").json()
    assert (session["organization"], session["is_admin"]) == (api.organization["name"], False)
    assert session["form_tools"] == []
    assert browser.get("/audit").status_code == 200
    assert browser.get("/keys").status_code == 403

    api.patch(f"/keys/{reader.record['id']}", json={"scopes": ["call"]})
    assert browser.get("/audit").status_code == 403
    api.delete(f"/keys/{reader.record['id']}")
    assert browser.get("/tools").status_code == 401


def test_session_inherits_bound_variables_and_rate_limit_of_its_key(stack, api, upstream):
    variables_schema = {"properties": {"account": {"type": "string"}}}
    create_connector(api, upstream.url + "/{@account}", call_variables=variables_schema)
    bound_key = create_key_client(
        stack, api, tool_variables={"account": "a"}, policy={"requests_per_minute": 3}
    )
    browser = create_signed_in_client(stack, key=bound_key.key)

    def call_tool(**body):
        return browser.post("/tools/api__t/call", json=body).status_code

    assert [call_tool(), call_tool(tool_variables={"account": "b"}), call_tool()] == [200, 422, 429]
    assert [request.path for request in upstream.requests] == ["/a"]


@pytest.mark.parametrize(
    "headers",
    [
        {},
        CONSOLE_HEADERS | {"sec-fetch-site": "cross-site"},
        CONSOLE_HEADERS | {"sec-fetch-site": "same-site"},
    ],
)
def test_cross_site_request_cannot_use_or_create_a_session(stack, api, headers):
    forged = stack.create_client(
        headers=headers, cookies=create_signed_in_client(stack, key=api.key).cookies
    )
    assert forged.post("/keys", json={}).status_code == 401
    assert forged.delete("/auth/session").status_code == 401
    assert forged.post("/auth/session", json={"key": api.key}).status_code == 403
    preflight = forged.options("/keys", headers={"origin": "http://127.0.0.1:1"})
    assert "access-control-allow-origin" not in preflight.headers


def test_session_cookie_is_http_only_same_site_and_secure(stack, api):
    origin = {"origin": "https://sidelane.example"}
    response = create_console_client(stack).post(
        "/auth/session", json={"key": api.key}, headers=origin
    )
    assert {"HttpOnly", "SameSite=strict", "Secure"} <= set(
        response.headers["set-cookie"].split("; ")
    )


def test_session_cookie_is_invalid_after_sign_out_or_expiry(stack, api):
    browser = create_signed_in_client(stack, key=api.key)
    copied = stack.create_client(headers=CONSOLE_HEADERS, cookies=dict(browser.cookies))
    assert copied.get("/tools").status_code == 200
    assert stack.create_client(browser.cookies["sidelane_session"]).get("/tools").status_code == 401
    browser.delete("/auth/session")
    assert copied.get("/tools").status_code == 401

    browser = create_signed_in_client(stack, key=api.key)
    expire_update = {"$set": {"expires_at": datetime.now(UTC)}}
    stack.db.sessions.update_many({"org": api.organization["name"]}, expire_update)
    assert browser.get("/tools").status_code == 401


def test_sign_out_closes_the_event_stream(stack, api):
    browser = create_signed_in_client(stack, key=api.key)
    with browser.stream("GET", "/events") as response:
        assert response.status_code == 200
        browser.delete("/auth/session")
        # An open stream sends a comment every second.
        assert len(list(islice(response.iter_lines(), 60))) < 60


def test_sign_in_link_is_single_use_and_requires_a_key(stack, api):
    link = assert_created(api.post("/auth/links"))["path"].removeprefix("/console#link=")
    as_cookie = stack.create_client(headers=CONSOLE_HEADERS, cookies={"sidelane_session": link})
    assert as_cookie.get("/tools").status_code == 401
    browser = create_signed_in_client(stack, link=link)
    assert browser.get("/auth/session").json()["organization"] == api.organization["name"]
    assert (
        "used already"
        in assert_rejected(browser.post("/auth/session", json={"link": link}), 401)[1]
    )
    assert browser.post("/auth/links").status_code == 403


@pytest.mark.parametrize(
    ("role", "allowed"),
    [
        (None, []),
        ("auditor", ["read"]),
        ("developer", ["call", "read"]),
        ("manager", ["call", "read", "manage", "approve"]),
    ],
)
def test_user_role_determines_permissions(stack, admin, upstream, role, allowed):
    tool = create_connector(admin, upstream.url, make_unique_name("t"))["tool_name"]
    browser = create_signed_in_client(stack, **create_password_user(admin, role=role))
    responses = {
        "call": browser.post(f"/tools/{tool}/call"),
        "read": browser.get("/audit"),
        "manage": browser.get("/keys"),
        "approve": browser.get("/approvals"),
        "admin": browser.get("/organizations"),
    }
    assert [name for name, response in responses.items() if response.status_code == 200] == allowed
    assert browser.post("/api/v2/tools/list_forms").status_code == 200


@pytest.mark.parametrize("fields", [{"role": "none"}, {"groups": ["local/barred"]}])
def test_user_without_login_permission_cannot_sign_in(stack, admin, fields):
    response = create_console_client(stack).post(
        "/auth/session", json=create_password_user(admin, **fields)
    )
    assert response.status_code == 403
    assert "set-cookie" not in response.headers


def test_user_sign_in_fails_only_if_a_registered_forms_service_is_unavailable(start_stack):
    dedicated_stack = start_stack(["gateway", "vault"])
    denied_user = create_password_user(dedicated_stack.create_client(), groups=["local/barred"])
    create_signed_in_client(dedicated_stack, **denied_user)
    dedicated_stack.add_replica("forms")
    dedicated_stack.stop("forms")
    response = create_console_client(dedicated_stack).post("/auth/session", json=denied_user)
    assert "forms service is not running" in assert_rejected(response, 503)[1]
    create_signed_in_client(dedicated_stack, key=dedicated_stack.admin_key)


def test_only_a_password_change_invalidates_sessions(stack, admin):
    user = create_password_user(admin)
    browser = create_signed_in_client(stack, **user)
    admin.patch(f"/users/{user['username']}", json={"role": "auditor"})
    assert browser.get("/audit").status_code == 200
    admin.patch(f"/users/{user['username']}", json={"password": "another password"})
    assert browser.get("/audit").status_code == 401


def test_a_schedule_outlives_the_session_but_not_the_user(stack, admin, upstream):
    tool = create_connector(admin, upstream.url, make_unique_name("t"))["tool_name"]
    user = create_password_user(admin, role="manager")
    browser = create_signed_in_client(stack, **user)
    body = {"name": make_unique_name("s"), "cron": "0 0 1 1 *", "request": {"tool": tool}}
    schedule = assert_created(browser.post("/schedules", json=body))
    browser.delete("/auth/session")

    def trigger_schedule():
        id_ = admin.post(f"/schedules/{schedule['id']}/runs").json()["id"]
        return admin.get(f"/runs/{id_}?wait=30").json()

    assert trigger_schedule()["status"] == "completed"
    admin.post(f"/users/{user['username']}/revoke")
    assert trigger_schedule()["error"]["code"] == "unauthenticated"
    assert len(upstream.requests) == 1


def test_failed_sign_ins_are_throttled_without_revealing_usernames(stack, admin):
    user, browser = create_password_user(admin), create_console_client(stack)
    unknown_user_response = browser.post(
        "/auth/session", json={"username": make_unique_name("nobody"), "password": "x"}
    )
    # The five-minute throttling window may roll over once during the test.
    for _ in range(2 * MAX_FAILURES_PER_USER_AT_ADDRESS + 1):
        response = browser.post("/auth/session", json=user | {"password": "wrong"})
        if response.status_code != 401:
            break
        assert response.json() == unknown_user_response.json()
    assert response.status_code == 429
    if int(response.headers["retry-after"]) > 30:
        assert browser.post("/auth/session", json=user).status_code == 429
    create_signed_in_client(stack, **create_password_user(admin))
    other_address_headers = {"x-forwarded-for": "192.0.2.7"}
    assert (
        browser.post("/auth/session", json=user, headers=other_address_headers).status_code == 204
    )
    id_ = admin.get(f"/users/{user['username']}").json()["id"]
    audit_entries = admin.get("/audit", params={"type": "sign_in.tried", "key": id_}).json()["data"]
    assert {entry["outcome"] for entry in audit_entries} == {"refused", "ok"}


def test_mcp_read_only_restricts_agents_but_not_signed_in_users(start_stack, add_form):
    dedicated_stack = start_stack(["gateway", "forms"], {"MCP_READ_ONLY": "1"})
    admin, form = dedicated_stack.create_client(), add_form(enableForChat=True)
    assert (
        "launch_job"
        in create_signed_in_client(dedicated_stack, key=admin.key)
        .get("/auth/session")
        .json()["form_tools"]
    )
    assert "launch_job" not in admin.get("/auth/session").json()["form_tools"]
    report = call_form_tool(admin, "resolve_field", form=form)
    launch_body = {"form": form, "formFingerprint": report["formFingerprint"]}
    response = admin.post(
        "/chat/launch", json=launch_body | {"expectedPayloadHash": report["payloadHash"]}
    )
    assert "read-only" in assert_rejected(response, 403)[1]


def test_no_password_cookie_or_link_leaks(stack, admin, leaks):
    password, mistyped = leaks.create_canary(), leaks.create_canary()
    browser = create_signed_in_client(stack, **create_password_user(admin, password))
    browser.post("/auth/session", json={"username": mistyped, "password": mistyped})
    browser.post("/auth/session", json={"key": mistyped})
    leaks.watch_value(browser.cookies["sidelane_session"])
    leaks.watch_value(admin.post("/auth/links").json()["path"].partition("=")[2])
    leaks.assert_no_leaks()


def test_console_has_a_strict_csp_and_rejects_path_traversal(stack):
    anonymous_client = stack.create_client(headers={})
    page = anonymous_client.get("/", follow_redirects=True)
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    conditional_response = anonymous_client.get(
        "/console", headers={"if-none-match": page.headers["etag"]}
    )
    assert conditional_response.status_code == 304
    assert anonymous_client.get("/console/..%2Ffiles.py").status_code == 404
