"""A result that `mark_untrusted` matches sets `conversation.untrusted` for later calls."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.harness.api import assert_rejected, create_key_client, post_call
from tests.harness.composite_tools import create_record
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.mcp_calls import call_toolset_tool, post_mcp_request, register_mcp_server
from tests.harness.mcp_scripted import ScriptedServer
from tests.harness.policies import (
    READ,
    SEND,
    build_header,
    can_send,
    create_policy,
    declare_tools,
)
from tests.harness.runs import wait_for_run


@pytest.fixture
def api(api, upstream):
    declare_tools(api, upstream)
    return api


def test_default_conversation_is_the_key_or_end_user_for_an_hour(stack, api):
    ada, bob = {"Sidelane-End-User": "ada"}, {"Sidelane-End-User": "bob"}
    other_key = create_key_client(stack, api)
    post_call(api, READ, headers=ada)
    assert [can_send(api, ada), can_send(api, bob), can_send(api)] == [False, True, True]
    assert not can_send(other_key, ada)
    post_call(api, READ)
    assert [can_send(api), can_send(other_key)] == [False, True]

    marks, query = stack.db.untrusted_marks, {"org": api.organization["name"]}
    for mark in marks.find(query):
        remaining = mark["expires_at"].replace(tzinfo=UTC) - datetime.now(UTC)
        assert timedelta(minutes=55) < remaining <= timedelta(hours=1)
    marks.update_many(query, {"$set": {"expires_at": datetime.now(UTC)}})
    assert can_send(api)


def test_header_names_a_conversation_of_one_caller(stack, api, leaks):
    first, second = build_header(leaks.create_canary()), build_header("second")
    post_call(api, READ, headers=first)
    assert [can_send(api, first), can_send(api, second), can_send(api)] == [False, True, True]
    assert can_send(create_key_client(stack, api), first)
    for value in "", "x" * 257:
        response = post_call(api, SEND, headers=build_header(value))
        assert assert_rejected(response)[0] == "Sidelane-Conversation"
    leaks.assert_no_leaks()


def test_error_result_marks_and_a_denied_call_does_not(api, upstream):
    create_policy(api, [READ], name="block")
    post_call(api, READ)
    assert can_send(api)
    api.delete("/policies/block")
    upstream.close()
    assert post_call(api, READ).json()["is_error"]
    assert not can_send(api)


@pytest.mark.parametrize("is_background", [False, True])
@pytest.mark.parametrize("tool", [READ, "alias__a", "script__s", "workflow__w", "agent__a"])
def test_mark_passes_out_of_composite_tools(api, start_model, tool, is_background):
    create_record(api, "aliases", name="a", tool=READ)
    create_record(api, "scripts", name="s", source=f"await call_tool({READ!r})", tools=[READ])
    create_record(api, "workflows", name="w", steps=[{"id": "a", "tool": READ}])
    model = start_model(build_tool_call_response(READ), "Done.")
    create_record(api, "agents", name="a", model=model.name, tools=[READ])
    body = {
        "arguments": {"input": "Go."} if tool == "agent__a" else {},
        "background": is_background,
    }
    response = api.post(f"/tools/{tool}/call", json=body, headers=build_header("c"))
    if is_background:
        wait_for_run(api, response.json())
    assert [can_send(api, build_header("c")), can_send(api)] == [False, True]


def test_mcp_tool_and_resource_mark_the_conversation(api, upstream):
    server = ScriptedServer(upstream)
    server.on["resources/read"] = lambda _: {"contents": [{"uri": "doc://a", "text": "Hello"}]}
    register_mcp_server(api, server.url)
    create_record(api, "toolsets", name="all", tools=["*"], servers=["crm"])
    call_toolset_tool(api, "mcp__crm__work", headers=build_header("tool"))
    headers = build_header("resource") | {"mcp-name": "doc://a"}
    response = post_mcp_request(api, "resources/read", {"uri": "doc://a"}, headers=headers)
    assert "result" in response.json(), response.text
    assert not can_send(api, build_header("tool")) and not can_send(api, build_header("resource"))
    assert call_toolset_tool(api, SEND, headers=build_header("tool"))["result"]["isError"]


def test_marks_are_deleted_with_their_organization(stack, admin, api, wait_until):
    post_call(api, READ)
    assert stack.db.untrusted_marks.count_documents({"org": api.organization["name"]}) == 1
    admin.delete(f"/organizations/{api.organization['name']}")
    wait_until(
        lambda: not stack.db.untrusted_marks.count_documents({"org": api.organization["name"]})
    )


@pytest.mark.timing
def test_mark_holds_across_replicas_and_restarts(start_stack, upstream):
    stack = start_stack(["gateway", "gateway", "dispatch", "vault"])
    first, second = (stack.create_client(base_url=url) for url in stack.urls)
    declare_tools(first, upstream)
    second.get("/policies")
    for number in range(20):
        header = build_header(str(number))
        assert can_send(second, header)
        post_call(first, READ, headers=header)
        assert not can_send(second, header)
    stack.kill("gateway")
    stack.start("gateway")
    assert not can_send(stack.create_client(), header)
