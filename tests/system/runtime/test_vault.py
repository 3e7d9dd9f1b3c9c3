import subprocess
import sys

import pytest

from sidelane_cli.local.services import generate_encryption_key
from tests.harness.api import (
    SECRET,
    assert_rejected,
    build_object_schema,
    call_tool_ok,
    create_connector,
    post_call,
)
from tests.harness.stack import build_clean_environment

BEARER = {"type": "bearer", "token": "fake-key-0001"}


@pytest.fixture(scope="module")
def stack(start_module_stack):
    return start_module_stack(["gateway", "dispatch", "vault", "audit"])


def restart_vault(stack, keys):
    stack.stop("vault")
    stack.start("vault", {"SIDELANE_ENCRYPTION_KEYS": keys})


def test_without_a_key_only_stored_secrets_are_rejected(stack, api, upstream):
    restart_vault(stack, "")
    body = {"name": "s", "http_url": upstream.url, "auth": BEARER}
    assert (
        "SIDELANE_ENCRYPTION_KEYS"
        in assert_rejected(api.post("/api_connectors", json=body), 503)[1]
    )
    request = {"headers": {"X-V": "{@v}"}}
    create_connector(
        api, upstream.url, request=request, call_variables=build_object_schema(v=SECRET)
    )
    assert not call_tool_ok(api, variables={"v": "fake-token-0001"})["is_error"]
    restart_vault(stack, stack.env["SIDELANE_ENCRYPTION_KEYS"])


def test_ciphertext_does_not_open_for_another_tool(stack, api, upstream):
    target, source = (create_connector(api, upstream.url, name, auth=BEARER) for name in ("t", "u"))
    ciphertexts = stack.db.records.find_one({"_id": source["id"]})["sealed"]
    stack.db.records.update_one({"_id": target["id"]}, {"$set": {"sealed": ciphertexts}})
    stack.stop("dispatch")
    stack.start("dispatch")
    assert "auth.token" in assert_rejected(post_call(api), 500)[1]
    assert upstream.requests == []


def test_after_a_rotation_the_old_key_is_not_needed(stack, api, upstream):
    old, new = stack.env["SIDELANE_ENCRYPTION_KEYS"], generate_encryption_key()
    create_connector(api, upstream.url, auth=BEARER)
    restart_vault(stack, new)
    assert "SIDELANE_ENCRYPTION_KEYS" in assert_rejected(post_call(api), 503)[1]

    restart_vault(stack, f"{new},{old}")
    env = build_clean_environment() | {"SIDELANE_URL": stack.url, "SIDELANE_KEY": stack.admin_key}
    command = [sys.executable, "-m", "sidelane_cli", "vault", "rotate"]
    stdout = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    restart_vault(stack, new)

    assert "can be removed" in stdout
    create_connector(api, upstream.url, "later", auth=BEARER)
    assert not call_tool_ok(api)["is_error"] and not call_tool_ok(api, "api__later")["is_error"]
    assert {seen_request.headers["Authorization"] for seen_request in upstream.requests} == {
        "Bearer fake-key-0001"
    }
    opened = api.get("/audit?type=secrets.opened").json()["data"]
    assert [entry["names"] for entry in opened] == [["auth.token"]] * 2


def test_new_retention_applies_to_existing_documents(stack):
    stack.stop("audit")
    stack.start("audit", {"SIDELANE_AUDIT_RETENTION_DAYS": "0.5"})
    assert stack.db.audit.index_information()["first_1"]["expireAfterSeconds"] == 43200
