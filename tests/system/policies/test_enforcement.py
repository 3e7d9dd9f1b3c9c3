"""A policy denies a call by its tool, arguments, caller and variables."""

import json

import pytest

from tests.harness.api import (
    STRING,
    assert_rejected,
    build_object_schema,
    call_tool_ok,
    create_connector,
    create_key_client,
    post_call,
)
from tests.harness.composite_tools import create_record
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.mcp_calls import register_mcp_server
from tests.harness.mcp_scripted import ScriptedServer
from tests.harness.policies import create_policy, get_error_code
from tests.harness.runs import wait_for_run


@pytest.fixture
def refund(api, upstream):
    parameters = build_object_schema(amount={}, items={}, note=STRING)
    create_connector(api, upstream.url, "refund", parameters=parameters, request={"method": "POST"})


def call_refund(client, variables=None, **arguments):
    return get_error_code(post_call(client, "api__refund", arguments, variables))


def test_denied_call_has_the_message_and_runs_nothing(stack, api, upstream, wait_until):
    create_connector(api, upstream.url, "ping")
    create_record(api, "aliases", name="inner", tool="api__ping")
    create_record(api, "aliases", name="outer", tool="alias__inner")
    create_policy(api, ["alias__inner"], "tool.read_only", message="Not today.")
    response = api.post("/tools/alias__outer/call", json={})
    problem = response.json()
    assert (response.status_code, problem["code"]) == (403, "policy_denied")
    assert (problem["detail"], problem["policy"]) == ("Not today.", "rule")
    assert not upstream.requests
    [event] = wait_until(lambda: api.get("/audit?outcome=refused").json()["data"])
    assert "policy_denied" in json.dumps(event)
    call_tool_ok(api, "api__ping")
    api.delete("/policies/rule")
    call_tool_ok(api, "alias__outer")


def test_policy_applies_only_to_its_organization(stack, api, upstream, refund):
    create_policy(stack.create_organization_client(), ["*"])
    assert call_refund(api) is None


@pytest.mark.parametrize(
    "fields",
    [
        {"when": "1 +"},
        {"when": "argument.a"},
        {"tools": []},
        {"effect": "allow"},
        {"approver": "caller"},
        {"notify": "api__absent", "effect": "require_approval"},
    ],
)
def test_invalid_policy_is_rejected(api, fields):
    body = {"name": "rule", "tools": ["*"], "effect": "deny"} | fields
    assert assert_rejected(api.post("/policies", json=body))[0] == next(iter(fields))


@pytest.mark.parametrize("effect", ["deny", "require_approval", "mark_untrusted"])
def test_condition_that_fails_denies(api, upstream, refund, effect):
    create_policy(api, ["api__*"], "arguments.amount > 100", effect)
    assert call_refund(api) == call_refund(api, amount="500") == "policy_denied"
    assert not upstream.requests
    assert call_refund(api, amount=100) is None


def test_deny_wins_over_approval(api, refund):
    create_policy(api, ["*"], effect="require_approval", name="a")
    create_policy(api, ["*"], "arguments.amount > 100", name="b")
    assert call_refund(api, amount=100.5) == "policy_denied"
    assert call_refund(api, amount=5) == "approval_required"


def test_condition_reads_the_arguments_that_an_alias_fixes(api, refund):
    create_record(api, "aliases", name="large", tool="api__refund", arguments={"amount": 500})
    create_policy(api, ["api__refund"], "arguments.amount > 100")
    assert get_error_code(post_call(api, "alias__large", {"amount": 1})) == "policy_denied"


def test_condition_reads_the_caller_in_nested_calls(stack, api, refund):
    source = "await call_tool('api__refund')"
    create_record(api, "scripts", name="s", source=source, tools=["api__refund"])
    create_policy(
        api, ["api__refund"], "caller.key_name == 'intern' && !('manage' in caller.scopes)"
    )
    intern = create_key_client(stack, api, name="intern")
    assert (call_refund(intern), call_refund(api)) == ("policy_denied", None)
    assert call_tool_ok(intern, "script__s")["is_error"]
    assert not call_tool_ok(api, "script__s")["is_error"]


@pytest.mark.parametrize("tool", ["api__refund", "script__s", "workflow__w"])
def test_undeclared_variable_reaches_nested_and_background_calls(
    api, upstream, refund, start_model, tool
):
    source = "await call_tool('api__refund')"
    create_record(api, "scripts", name="s", source=source, tools=["api__refund"])
    create_record(api, "workflows", name="w", steps=[{"id": "a", "tool": "script__s"}])
    create_policy(api, ["api__refund"], "has(variables.plan) && variables.plan == 'free'")
    for plan, expected_count in ("free", 0), ("paid", 3):
        body = {"tool_variables": {"plan": plan}}
        api.post(f"/tools/{tool}/call", json=body)
        wait_for_run(api, api.post(f"/tools/{tool}/call", json=body | {"background": True}).json())
        model = start_model(build_tool_call_response("core__start_task", tool=tool), "Done.")
        tools = [{"type": "tool", "name": name} for name in ("core__start_task", tool)]
        api.post("/responses", json=body | {"model": model.name, "input": "Go.", "tools": tools})
        wait_for_run(api, json.loads(model.get_tool_results()[0]))
        assert len(upstream.requests) == expected_count


def test_secret_variable_is_absent_and_no_error_has_a_value(api, upstream, leaks):
    token, note = leaks.create_canary(), leaks.create_canary()
    create_connector(
        api,
        upstream.url,
        request={"headers": {"X-Token": "{@token}"}},
        call_variables=build_object_schema("token", token={"type": "string", "x-secret": True}),
    )
    create_policy(api, ["*"], "has(variables.token)")
    assert get_error_code(post_call(api, variables={"token": token})) is None
    api.patch("/policies/rule", json={"when": "int(variables.note) > 0 || {}[variables.note]"})
    response = post_call(api, variables={"token": token, "note": note})
    assert get_error_code(response) == "policy_denied"
    assert note not in response.text
    leaks.assert_no_leaks()


def test_read_only_is_never_taken_from_an_upstream_hint(api, upstream):
    server = ScriptedServer(upstream)
    server.tools[0]["annotations"] = {"readOnlyHint": True}
    register_mcp_server(api, server.url)
    create_record(api, "scripts", name="s", source="1")
    create_policy(api, ["*"], "!tool.read_only")
    tools = "mcp__crm__work", "script__s"
    assert [get_error_code(post_call(api, tool)) for tool in tools] == ["policy_denied"] * 2
    api.patch("/mcp_servers/crm", json={"read_only_tools": ["w*"]})
    api.patch("/scripts/s", json={"read_only": True})
    assert [get_error_code(post_call(api, tool)) for tool in tools] == [None] * 2


def test_costly_condition_is_evaluated_up_to_a_limit(api, upstream, refund):
    create_policy(api, ["*"], "arguments.items.exists(a, arguments.items.exists(b, a + b < 0))")
    assert call_refund(api, items=list(range(100))) is None
    assert call_refund(api, items=[*range(100), -1]) == "policy_denied"
    response = post_call(api, "api__refund", {"items": list(range(20_000))})
    assert "exceeded the time or memory limit" in response.json()["detail"]
    assert call_refund(api, items=list(range(100))) is None


def test_sample_call_shows_its_matches_and_runs_nothing(stack, api, upstream, refund):
    create_record(api, "aliases", name="large", tool="api__refund", arguments={"amount": 500})
    create_policy(api, ["api__*"], "arguments.amount > 100", "require_approval", "large")
    create_policy(api, ["alias__*"], "conversation.untrusted || caller.key_name == 'intern'")
    create_key_client(stack, api, name="intern")

    def get_decision(**body):
        result = api.post("/policies/test", json=body).json()
        matches = [
            (match["name"], match["tool"], bool(match["error"])) for match in result["matches"]
        ]
        return result["decision"], matches

    large, rule = ("large", "api__refund", False), ("rule", "alias__large", False)
    assert get_decision(tool="api__refund", arguments={"amount": 1}) == ("allow", [])
    assert get_decision(tool="api__refund") == ("deny", [("large", "api__refund", True)])
    assert get_decision(tool="alias__large") == ("require_approval", [large])
    assert get_decision(tool="alias__large", key="intern") == ("deny", [rule, large])
    assert get_decision(tool="alias__large", conversation={"untrusted": True})[0] == "deny"
    assert api.post("/policies/test", json={"tool": "api__absent"}).status_code == 404
    assert not upstream.requests
