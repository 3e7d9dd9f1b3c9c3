"""End users' credentials and budgets in code mode, the MCP router and Chat Completions."""

import pytest

from tests.harness.api import get_result_text
from tests.harness.connections import connect_account, create_user_connector, get_connect_url
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.mcp_calls import call_toolset_tool, create_record
from tests.system.user_credentials.test_token_exchange import create_exchange_connector


@pytest.fixture(params=["code_mode", "router", "chat_completions"])
def call_tool(request, api, provider, start_model):
    """Call `api__t` through the entry point, and return the text that a model would read."""
    create_record(api, "toolsets", name="all", tools=["api__*"], code_mode=True, router=True)
    policy = {"models": ["*"], "per_end_user": {"calls_per_day": 20}}
    api.patch("/issuers/customers", json={"policy": policy}).raise_for_status()

    def call_in_toolset(user):
        name, arguments = {
            "code_mode": ("core__run_code", {"code": "await call_tool('api__t')"}),
            "router": ("core__call_tool", {"tool": "api__t"}),
        }[request.param]
        response = call_toolset_tool(user, name, arguments)
        return get_result_text(response["result"]) if "result" in response else str(response)

    def call_in_turn(user):
        model = start_model(build_tool_call_response("api__t"), "Done.")
        body = {
            "model": model.name,
            "messages": [{"role": "user", "content": "Go."}],
            "tools": [{"type": "tool", "name": "api__t"}],
        }
        response = user.post("/chat/completions", json=body)
        return model.get_tool_results()[-1] if response.is_success else response.text

    return call_in_turn if request.param == "chat_completions" else call_in_toolset


def test_each_end_user_calls_with_their_own_connection(
    stack, api, server, create_token_client, call_tool
):
    create_user_connector(api, server)
    for name in "alice", "bob":
        user = create_token_client(name)
        assert get_connect_url(user) in call_tool(user)
        connect_account(stack, user, f"{name}@crm")
        text = call_tool(user)
        assert f"{name}@crm" in text and "Bearer [secret]" in text


def test_exchanged_calls_count_against_their_own_end_user(
    api, server, create_token_client, call_tool
):
    create_exchange_connector(api, server)
    alice, bob = map(create_token_client, ("alice", "bob"))
    assert "alice" in call_tool(alice)
    while alice.post("/tools/api__t/call", json={}).status_code == 200:
        assert len(server.list_requests("/api")) <= 20

    call_count = len(server.list_requests("/api"))
    assert "policy.per_end_user.calls_per_day" in call_tool(alice)
    assert len(server.list_requests("/api")) == call_count
    assert "bob" in call_tool(bob)
