"""A held call runs once after its approval, and the approval opens no other call."""

import asyncio
import json
from collections import Counter

import pytest

from sidelane import ApprovalRequired, Client
from sidelane_cli.local.ports import find_free_port
from tests.harness.api import STRING, build_object_schema, create_key_client
from tests.harness.approvals import ARGUMENTS, TOOL, VARIABLES, ApprovalScenario
from tests.harness.runs import submit_run, wait_for_run

ADA, BEN = {"Sidelane-End-User": "ada"}, {"Sidelane-End-User": "ben"}


def test_held_call_runs_once_after_approval(scenario, stack, wait_until):
    approval_id = scenario.hold()
    assert scenario.hold(variables=dict(reversed(VARIABLES.items()))) == approval_id
    [approval] = scenario.list_pending()
    assert approval == scenario.get_approval(approval_id)
    assert (approval["tool"], approval["arguments"]) == (TOOL, ARGUMENTS)
    assert approval["variables"] == {"account": "acct-1001"}
    assert approval["secret_variables"] == ["token"]
    assert approval["requested_by"]["key"] == scenario.app.record["id"]
    assert not scenario.called_paths

    scenario.approve(approval_id)
    assert scenario.call().json()["structured_content"] == {"done": "refund"}
    assert scenario.hold() != approval_id
    assert scenario.get_approval(approval_id)["status"] == "used"
    assert scenario.called_paths == ["/refund"]

    def list_event_types():
        events = stack.list_events()
        types = [event["type"] for event in events if event["data"].get("approval") == approval_id]
        return len(types) > 1 and types

    expected = ["sidelane.approval.requested", "sidelane.approval.decided"]
    assert wait_until(list_event_types) == expected


def test_approval_opens_no_other_call(scenario, stack):
    scenario.create("aliases", name="refund", tool=TOOL)
    approval_id = scenario.hold()
    scenario.approve(approval_id)
    other_ids = [
        scenario.hold(arguments={"amount": 251}),
        scenario.hold(arguments={"amount": 250.0}),
        scenario.hold(arguments=ARGUMENTS | {"note": ""}),
        scenario.hold(variables=VARIABLES | {"account": "acct-2002"}),
        scenario.hold(variables=VARIABLES | {"token": "second-secret-token"}),
        scenario.hold(variables=VARIABLES | {"undeclared": "x"}),
        scenario.hold(headers=ADA),
        scenario.hold(client=create_key_client(stack, scenario.reviewer)),
        scenario.hold("alias__refund"),
    ]
    scenario.reviewer.patch("/api_connectors/refund", json={"timeout_seconds": 9})
    other_ids.append(scenario.hold())
    assert len({approval_id, *other_ids}) == len(other_ids) + 1
    assert not scenario.called_paths


def test_token_refresh_keeps_the_approval_of_an_identified_end_user(scenario):
    scenario.approve(scenario.hold(headers=ADA))
    refreshed = VARIABLES | {"token": "second-secret-token"}
    scenario.hold(variables=refreshed, headers=BEN)
    scenario.hold(variables=refreshed | {"account": "acct-2002"}, headers=ADA)
    assert scenario.call(variables=refreshed, headers=ADA).status_code == 200
    [request] = scenario.upstream.requests
    assert request.headers["X-Token"] == "second-secret-token"


@pytest.mark.parametrize(
    ("path", "edit"),
    [
        ("/aliases/inner", {"arguments": {"note": "edited"}}),
        ("/api_connectors/refund", {"timeout_seconds": 9}),
    ],
)
def test_approval_covers_the_tools_behind_an_alias(scenario, path, edit):
    scenario.create("aliases", name="inner", tool=TOOL, arguments={"note": "fixed"})
    scenario.create("aliases", name="outer", tool="alias__inner")
    approval_id = scenario.hold("alias__outer")
    target = scenario.get_approval(approval_id)["target"]
    assert target == {"tool": TOOL, "version": 1, "arguments": ARGUMENTS | {"note": "fixed"}}
    scenario.approve(approval_id)
    scenario.reviewer.patch(path, json=edit).raise_for_status()
    assert scenario.hold("alias__outer") != approval_id


async def test_fifty_concurrent_repeats_on_two_gateways_run_the_tool_once(start_stack, upstream):
    stack = start_stack(["gateway", "gateway", "dispatch", "vault"])
    scenario = ApprovalScenario(stack, stack.create_organization_client(), upstream)
    body = {"arguments": ARGUMENTS, "tool_variables": VARIABLES}

    async def repeat_call():
        async with stack.create_async_client(scenario.app.key) as client:
            urls = [f"{stack.urls[index % 2]}/tools/{TOOL}/call" for index in range(50)]
            responses = await asyncio.gather(*(client.post(url, json=body) for url in urls))
        return Counter((r.status_code, r.json().get("approval_id")) for r in responses)

    [((status, approval_id), count)] = (await repeat_call()).items()
    assert (status, count) == (403, 50)
    scenario.approve(approval_id)
    outcomes = await repeat_call()
    [next_approval] = scenario.list_pending()
    assert outcomes == {(200, None): 1, (403, next_approval["id"]): 49}
    assert scenario.called_paths == ["/refund"]

    # Without a dispatch replica nothing runs, so the approval remains usable.
    scenario.approve(next_approval["id"])
    stack.stop("dispatch")
    assert scenario.call().status_code == 503
    stack.start("dispatch")
    assert scenario.call().status_code == 200


def test_unreachable_upstream_does_not_consume_the_approval(scenario):
    url = f"http://127.0.0.1:{find_free_port()}/refund"
    scenario.reviewer.patch("/api_connectors/refund", json={"http_url": url}).raise_for_status()
    approval_id = scenario.hold()
    scenario.approve(approval_id)
    assert scenario.call().json()["is_error"]
    assert scenario.get_approval(approval_id)["status"] == "approved"


@pytest.mark.slow
def test_approval_that_cannot_be_consumed_runs_nothing(scenario, stack):
    approval_id = scenario.hold()
    scenario.approve(approval_id)
    # An open transaction blocks other writes to the document.
    with stack.db.client.start_session() as session, session.start_transaction():
        stack.db.approvals.update_one({"_id": approval_id}, {"$set": {"x": 1}}, session=session)
        response = scenario.call()
        session.abort_transaction()
    assert (response.status_code, response.json()["code"]) == (502, "outcome_unknown")
    assert not scenario.called_paths
    assert scenario.call().status_code == 200


def test_rejection_gives_its_reason_without_the_variables(scenario):
    approval_id = scenario.hold()
    scenario.reject(approval_id, "Too much for acct-1001.")
    for _ in range(2):
        problem = scenario.call().json()
        assert (problem["code"], problem["approval_id"]) == ("policy_denied", approval_id)
        assert "Too much for" in problem["detail"] and "acct-1001" not in problem["detail"]
    body = {"payload_hash": scenario.get_approval(approval_id)["payload_hash"]}
    assert scenario.reviewer.post(f"/approvals/{approval_id}/approve", json=body).status_code == 409
    assert not scenario.called_paths


def test_only_another_reviewer_with_the_payload_hash_approves(scenario, stack):
    def create_reviewer(**fields):
        return create_key_client(stack, scenario.reviewer, scopes=["call", "approve"], **fields)

    requester = create_reviewer(user="ada")
    approval_id = scenario.hold(client=requester)
    path = f"/approvals/{approval_id}"
    body = {"payload_hash": scenario.get_approval(approval_id)["payload_hash"]}
    manager = create_key_client(stack, scenario.reviewer, scopes=["read", "manage"])
    for client in requester, create_reviewer(user="ada"), scenario.app, manager:
        assert client.post(f"{path}/approve", json=body).status_code == 403
    assert manager.get(path).status_code == manager.get("/approvals").status_code == 403
    assert stack.create_client().post(f"{path}/approve", json=body).status_code == 404
    reviewer = create_reviewer(user="ben")
    other_hash = scenario.get_approval(scenario.hold())["payload_hash"]
    assert reviewer.post(f"{path}/approve", json={"payload_hash": other_hash}).status_code == 409
    assert reviewer.post(f"{path}/approve", json={}).status_code == 422
    assert scenario.get_approval(approval_id)["status"] == "pending"
    for _ in range(2):
        assert reviewer.post(f"{path}/approve", json=body).json()["decided_by"]["user"] == "ben"


def test_list_has_pages_and_omits_large_arguments(scenario):
    ids = [scenario.hold(arguments={"note": "x" * size}) for size in (1, 2, 40_000)]
    first_page = scenario.reviewer.get("/approvals?limit=2").json()
    last_page = scenario.reviewer.get(f"/approvals?cursor={first_page['next_cursor']}").json()
    assert [entry["id"] for entry in first_page["data"] + last_page["data"]] == ids[::-1]
    assert first_page["data"][0]["arguments"] is first_page["data"][0]["payload_hash"] is None
    assert len(scenario.get_approval(ids[2])["arguments"]["note"]) == 40_000


def test_notify_tool_gets_a_link_and_no_values(scenario, wait_until):
    scenario.create(
        "api_connectors",
        name="chat",
        http_url=f"{scenario.upstream.url}/chat",
        parameters=build_object_schema(text=STRING),
        request={"method": "POST", "body": {"text": "{text}"}},
    )
    scenario.reviewer.patch("/policies/hold", json={"tools": ["*"], "notify": "api__chat"})
    approval_id = scenario.hold()
    scenario.hold()
    [request] = wait_until(lambda: scenario.upstream.requests)
    url = f"/console#/approvals/{approval_id}"
    assert request.json() == {"text": f"A call of {TOOL} awaits approval: {url}"}
    assert len(scenario.list_pending()) == 1


@pytest.mark.timing
def test_approvals_expire_and_are_limited(start_stack, upstream, wait_until):
    env = {"SIDELANE_APPROVAL_TTL_SECONDS": "4", "SIDELANE_MAX_PENDING_APPROVALS": "2"}
    stack = start_stack(["gateway", "dispatch", "vault", "scheduler"], env)
    scenario = ApprovalScenario(stack, stack.create_organization_client(), upstream)
    approved_id = scenario.hold()
    scenario.approve(approved_id)
    pending_id = scenario.hold(arguments={"amount": 1})
    run = scenario.wait_for_hold(submit_run(scenario.app, TOOL, {"amount": 2}, VARIABLES))
    assert scenario.call(arguments={"amount": 3}).status_code == 429
    assert scenario.hold(arguments={"amount": 1}) == pending_id

    assert "expired" in wait_for_run(scenario.app, run)["error"]["message"]
    assert {scenario.get_approval(i)["status"] for i in (approved_id, pending_id)} == {"expired"}
    assert scenario.hold() != approved_id
    assert scenario.hold(arguments={"amount": 1}) != pending_id
    assert not scenario.called_paths

    stack.create_client().delete(
        f"/organizations/{scenario.reviewer.organization['name']}"
    ).raise_for_status()
    wait_until(lambda: not stack.db.approvals.count_documents({}))


def test_without_an_encryption_key_the_call_is_rejected(start_stack, upstream):
    stack = start_stack(["gateway", "dispatch", "vault"], {"SIDELANE_ENCRYPTION_KEYS": ""})
    scenario = ApprovalScenario(stack, stack.create_organization_client(), upstream)
    problem = scenario.call().json()
    assert problem["code"] == "no_encryption_key"
    assert "needs an approval" in problem["detail"]
    assert not scenario.called_paths


def test_client_lists_and_decides(scenario, stack, client):
    with Client(stack.url, scenario.app.key) as app:
        with pytest.raises(ApprovalRequired) as held:
            app.call(TOOL, ARGUMENTS, variables=VARIABLES)
        [approval] = client.approvals.list(status="pending")
        assert approval.id == held.value.approval_id
        assert client.approvals.approve(approval.id, approval.payload_hash).status == "approved"
        assert not app.call(TOOL, ARGUMENTS, variables=VARIABLES).is_error
    assert client.approvals.reject(scenario.hold(), "No.").reason == "No."


def test_cli_lists_and_decides(scenario, cli):
    approval_id = scenario.hold()
    assert approval_id in cli("approvals", "list").stdout
    assert "--payload-hash" in cli("approvals", "approve", approval_id, fails=True).error_text
    displayed = json.loads(cli("approvals", "show", approval_id).stdout)
    cli("approvals", "approve", approval_id, "--payload-hash", displayed["payload_hash"])
    assert scenario.call().status_code == 200
    cli("approvals", "reject", scenario.hold(), "--reason", "Once is enough.")
    assert "Once is enough." in scenario.call().json()["detail"]
    assert json.loads(cli("approvals", "list", "--json").stdout) == []
