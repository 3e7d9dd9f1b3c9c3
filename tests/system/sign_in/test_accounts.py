"""Passwords, usernames, the read-only role, and the checks of a new key."""

import pytest

from tests.harness.api import assert_created, assert_rejected, create_key_client
from tests.harness.forms import make_unique_name
from tests.harness.sessions import (
    PASSWORD,
    create_console_client,
    create_password_user,
    create_signed_in_client,
)

PAST = "2020-01-01T00:00:00Z"


def put_password(client, current_password, new_password):
    body = {"current_password": current_password, "new_password": new_password}
    return client.put("/auth/session/password", json=body)


def test_password_change_keeps_this_session_and_ends_the_others(stack, admin, leaks):
    user = create_password_user(admin, groups=["local/operators"])
    browser, other_browser = (create_signed_in_client(stack, **user) for _ in range(2))
    new_password, wrong_password = leaks.create_canary(), leaks.create_canary()
    for current, new, field in [
        (wrong_password, new_password, "current_password"),
        (PASSWORD, "x", "new_password"),
        (PASSWORD, PASSWORD, "new_password"),
    ]:
        assert assert_rejected(put_password(browser, current, new))[0] == field
    assert other_browser.get("/auth/session").json()["has_password"]

    assert put_password(browser, PASSWORD, new_password).status_code == 204
    assert browser.get("/auth/session").status_code == 200
    assert other_browser.get("/auth/session").status_code == 401
    assert create_console_client(stack).post("/auth/session", json=user).status_code == 401
    create_signed_in_client(stack, **user | {"password": new_password})
    stored = admin.get(f"/users/{user['username']}").json()
    assert (stored["role"], stored["groups"]) == ("forms", ["local/operators"])
    leaks.assert_no_leaks()


def test_key_cannot_change_the_password_of_its_user(stack, admin):
    key = create_key_client(stack, admin, user=create_password_user(admin)["username"])
    assert not key.get("/auth/session").json()["has_password"]
    assert_rejected(put_password(key, PASSWORD, "another passphrase"), 403)


@pytest.mark.parametrize("password", ["x", "eleven char", "ab" * 10, "{NAME}123", "abcde" * 205])
def test_weak_password_is_rejected(admin, password):
    name = make_unique_name("user")
    body = {"username": name, "password": password.format(NAME=name.upper())}
    assert assert_rejected(admin.post("/users", json=body))[0] == "password"


def test_username_must_differ_in_more_than_case_or_encoding(admin):
    name = make_unique_name("rené")
    assert_created(admin.post("/users", json={"username": name}))
    for variant in name.upper(), name.replace("é", "e\N{COMBINING ACUTE ACCENT}"):
        response = admin.post("/users", json={"username": variant})
        assert f"{name} exists" in assert_rejected(response, 409)[1]
    assert assert_rejected(admin.post("/users", json={"username": f"{name} "}))[0] == "username"
    assert admin.patch(f"/users/{name}", json={"role": "viewer"}).status_code == 200


def test_viewer_reads_but_runs_nothing(stack, admin, start_model):
    user = create_password_user(admin, role="viewer", groups=["local/admins"])
    browser = create_signed_in_client(stack, **user)
    session = browser.get("/auth/session").json()
    assert (session["scopes"], session["form_tools"], session["models"]) == (["read"], [], [])
    for path in "/audit", "/runs", "/usage":
        assert browser.get(path).status_code == 200
    for path, body in {
        "/responses": {"model": start_model("Hello.").name, "input": "Go."},
        "/api/v2/tools/launch_job": {"form": "any"},
        "/keys": {},
    }.items():
        assert browser.post(path, json=body).status_code == 403, path


def test_new_key_needs_a_future_expiry_and_an_existing_user(admin):
    for field, value in {"expires_at": PAST, "user": make_unique_name("absent")}.items():
        assert assert_rejected(admin.post("/keys", json={field: value}))[0] == field
    path = f"/keys/{assert_created(admin.post('/keys', json={}))['id']}"
    assert assert_rejected(admin.patch(path, json={"user": "absent"}))[0] == "user"
    assert admin.patch(path, json={"expires_at": PAST}).status_code == 200


def test_keys_are_paged_by_name_prefix(api):
    for name in "shop.c", "shop.a", "shop-x", "shop.b", "workshop.d":
        assert_created(api.post("/keys", json={"name": name}))
    api.delete("/keys/shop.b").raise_for_status()
    query = {"name_prefix": "shop.", "limit": 1}
    first_page = api.get("/keys", params=query).json()
    last_page = api.get("/keys", params=query | {"cursor": first_page["next_cursor"]}).json()
    assert [key["name"] for key in first_page["data"] + last_page["data"]] == ["shop.a", "shop.c"]
    assert last_page["next_cursor"] is None
    assert api.get("/keys", params={"name_prefix": "\0"}).status_code == 422
