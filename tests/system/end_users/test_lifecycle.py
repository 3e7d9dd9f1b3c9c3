"""Tests that stop services, on one private stack."""

import pytest

from tests.harness.api import call_tool_ok
from tests.harness.runs import submit_run, wait_for_run


@pytest.fixture(scope="module")
def stack(start_module_stack):
    return start_module_stack(["gateway", "vault", "dispatch", "scheduler"])


def test_queued_run_does_not_start_after_its_issuer_is_deleted(stack, api, upstream, issuer):
    issuer.declare(api)
    stack.stop("scheduler")
    run = submit_run(stack.create_client(issuer.issue_user_token()))
    api.delete("/issuers/customers").raise_for_status()
    stack.start("scheduler")

    assert "issuer whose token started this" in wait_for_run(api, run)["error"]["message"]
    assert not upstream.requests


def test_digest_is_stable_and_specific_to_the_organisation(stack, api, admin):
    def get_digest(client):
        return client.get("/status", headers={"Sidelane-End-User": "ada"}).json()["end_user"]

    digest = get_digest(api)
    admin.post("/vault/rotate").raise_for_status()
    for service in "vault", "gateway":
        stack.stop(service)
        stack.start(service)
    assert get_digest(api) == digest != get_digest(admin)


def test_new_end_users_need_neither_the_vault_nor_the_issuer(stack, api, issuer):
    issuer.declare(api)
    call_tool_ok(stack.create_client(issuer.issue_user_token()))
    issuer.close()
    stack.stop("vault")
    try:
        call_tool_ok(stack.create_client(issuer.issue_user_token("ben")))
        call_tool_ok(api, variables={"account_id": "a"}, headers={"Sidelane-End-User": "cy"})
    finally:
        stack.start("vault")
