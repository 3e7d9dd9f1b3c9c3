"""Token exchange, and the targets of the client credentials grant."""

import base64

import nats
import pytest

from sidelane_contracts.calls import CALL_CONNECTOR
from tests.harness.api import (
    assert_rejected,
    call_tool_ok,
    create_connector,
    get_result_text,
    post_call,
)
from tests.harness.connections import USER_AUTH
from tests.harness.fakes.authorization_server import (
    CLIENT_ID,
    CLIENT_SECRET,
    EXCHANGE_GRANT,
    ON_BEHALF_OF_GRANT,
    build_oauth_error,
    parse_form,
)
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.mcp_calls import create_record, register_mcp_server
from tests.harness.mcp_scripted import build_text_result
from tests.harness.runs import post_background
from tests.system.mcp.test_tasks import send_request

TARGETS = {"audience": "orders-api", "resource": "https://orders.test/", "scope": "read"}


def build_auth(server, auth_type="oauth2_token_exchange", **fields):
    client = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
    return {"type": auth_type, "token_url": f"{server.url}/token", **client, **fields}


def create_exchange_connector(api, server, **fields):
    return create_connector(api, f"{server.url}/api", auth=build_auth(server, **fields))


def test_client_credentials_carry_audience_and_resource(api, server):
    create_exchange_connector(api, server, auth_type="oauth2_client_credentials", **TARGETS)
    assert not call_tool_ok(api)["is_error"]
    assert server.list_token_requests("client_credentials") == [
        {"grant_type": "client_credentials", **TARGETS}
    ]


def test_each_token_is_exchanged_once_and_never_reaches_the_tool(api, server, create_token_client):
    create_exchange_connector(api, server, **TARGETS)
    users = {name: create_token_client(name) for name in ("alice", "bob")}
    for name, user in [*users.items()] * 10:
        expected = {"account": name, "authorization": "Bearer [secret]"}
        assert call_tool_ok(user)["structured_content"] == expected

    forms = server.list_token_requests(EXCHANGE_GRANT)
    # One for each end user and replica of dispatch.
    assert len(forms) <= 4
    assert forms[0] == {
        "grant_type": EXCHANGE_GRANT,
        "subject_token": users["alice"].key,
        "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
        **TARGETS,
    }
    assert not any(users["alice"].key in str(each.headers) for each in server.list_requests("/api"))
    server.access_tokens.clear()
    assert call_tool_ok(users["bob"])["structured_content"]["account"] == "bob"


def test_on_behalf_of_grant(api, server, create_token_client):
    create_exchange_connector(api, server, grant="on_behalf_of", scope="api://orders/.default")
    user = create_token_client("alice")

    assert call_tool_ok(user)["structured_content"]["account"] == "alice"
    assert server.list_token_requests(ON_BEHALF_OF_GRANT) == [
        {
            "grant_type": ON_BEHALF_OF_GRANT,
            "assertion": user.key,
            "requested_token_use": "on_behalf_of",
            "scope": "api://orders/.default",
        }
    ]


def test_conditional_access_challenge_reaches_the_caller(api, server, create_token_client):
    create_exchange_connector(api, server, grant="on_behalf_of", scope="orders")
    claims = '{"access_token":{"capolids":{"essential":true}}}'
    server.upstream.on("/token", lambda _: build_oauth_error("interaction_required", claims=claims))
    response = post_call(create_token_client("alice"))

    assert_rejected(response, 401)
    assert response.json()["claims"] == claims
    encoded_claims = base64.b64encode(claims.encode()).decode()
    assert f'claims="{encoded_claims}"' in response.headers["www-authenticate"]


def test_echoed_subject_token_is_not_sent_to_the_tool(api, server, create_token_client):
    create_exchange_connector(api, server)
    server.upstream.on("/token", lambda each: {"access_token": parse_form(each)["subject_token"]})

    assert "own token" in get_result_text(call_tool_ok(create_token_client("alice")))
    assert server.list_requests("/api") == []


def test_call_without_a_token_is_rejected_before_it_runs(api, server, alice, create_token_client):
    create_exchange_connector(api, server)
    create_record(api, "aliases", name="t", tool="api__t")
    create_record(api, "scripts", name="t", source="await call_tool('api__t')", tools=["api__t"])
    create_record(api, "workflows", name="t", steps=[{"id": "a", "tool": "script__t"}])
    user = create_token_client("alice")

    assert "not a key" in assert_rejected(post_call(alice))[1]
    assert "background" in assert_rejected(post_background(user))[1]
    responses = [user.post("/workflows/t/runs", json={})]
    for tool in "alias__t", "script__t", "workflow__t":
        responses.append(user.post(f"/tools/{tool}/call", json={"background": True}))
    for request in {"tool": "api__t"}, {"tool": "script__t"}, {"workflow": "t"}:
        responses.append(api.post("/schedules", json={"cron": "0 0 1 1 *", "request": request}))
    for response in responses:
        assert "__t exchanges the caller's token" in assert_rejected(response)[1]
    assert api.get("/runs").json()["data"] == [] and server.upstream.requests == []


def test_task_tool_that_exchanges_the_token_is_called_directly(api, server, create_token_client):
    create_exchange_connector(api, server)
    create_record(api, "workflows", name="t", steps=[{"id": "a", "tool": "api__t"}])
    create_record(api, "toolsets", name="all", tools=["*"])

    result = send_request(create_token_client("alice"), "tools/call", name="workflow__t")["result"]

    assert "taskId" not in result and "alice" in result["content"][0]["text"]


@pytest.mark.parametrize("tool", ["api__t", "workflow__t"])
def test_model_cannot_start_a_task_that_exchanges_the_token(
    api, server, start_model, create_token_client, tool
):
    create_exchange_connector(api, server)
    create_record(api, "workflows", name="t", steps=[{"id": "a", "tool": "api__t"}])
    api.patch("/issuers/customers", json={"policy": {"models": ["*"]}}).raise_for_status()
    model = start_model(build_tool_call_response("core__start_task", tool=tool), "Done.")
    tools = [{"type": "tool", "name": name} for name in (tool, "core__start_task")]
    turn = {"model": model.name, "input": "Go.", "tools": tools}

    create_token_client("alice").post("/responses", json=turn).raise_for_status()

    [result] = model.get_tool_results()
    assert "api__t exchanges the caller's token" in result and f"Call {tool} directly" in result
    assert api.get("/runs").json()["data"] == [] and server.upstream.requests == []


def test_called_workflow_exchanges_its_own_callers_token(api, server, create_token_client):
    create_exchange_connector(api, server)
    create_record(api, "workflows", name="inner", steps=[{"id": "a", "tool": "api__t"}])
    create_record(api, "workflows", name="outer", steps=[{"id": "a", "tool": "workflow__inner"}])
    users = {name: create_token_client(name) for name in ("alice", "bob")}
    for name, user in [*users.items()] * 4:
        result = call_tool_ok(user, "workflow__outer")
        assert not result["is_error"] and name in get_result_text(result), result


@pytest.mark.parametrize("auth_type", ["oauth2_token_exchange", "oauth2_user"])
def test_per_user_credential_is_not_for_discovery(api, server, auth_type):
    auth = build_auth(server) if "exchange" in auth_type else USER_AUTH
    body = {"name": "crm", "url": f"{server.url}/mcp", "discovery_auth": auth}
    assert assert_rejected(api.post("/mcp_servers", json=body))[0] == "discovery_auth"


def test_token_exchange_does_not_travel_with_a_publication(api, server):
    create_exchange_connector(api, server)
    body = {"name": "t", "tool": "api__t", "credential": "travels", "organizations": ["*"]}
    assert assert_rejected(api.post("/publications", json=body))[0] == "credential"


def test_no_token_leaks_from_any_kind_of_tool(
    stack, api, server, leaks, start_model, start_scripted_server, create_token_client
):
    create_exchange_connector(api, server)
    mcp_server = start_scripted_server()
    mcp_server.on["tools/call"] = lambda request: build_text_result(
        f"{server.find_account(request)} {request.headers['Authorization']}"
    )
    register_mcp_server(api, mcp_server.url, auth=build_auth(server))
    create_record(api, "scripts", name="t", source="await call_tool('api__t')", tools=["api__t"])
    create_record(api, "aliases", name="t", tool="mcp__crm__work")
    create_record(api, "workflows", name="t", steps=[{"id": "a", "tool": "api__t"}])
    model = start_model(build_tool_call_response("api__t"), "Done.")
    api.patch("/issuers/customers", json={"policy": {"models": ["*"]}}).raise_for_status()
    user = create_token_client("alice")

    tools = "script__t", "mcp__crm__work", "alias__t", "workflow__t"
    results = [call_tool_ok(user, tool) for tool in tools]
    turn = {"model": model.name, "input": "Go.", "tools": [{"type": "tool", "name": "api__t"}]}
    user.post("/responses", json=turn).raise_for_status()
    for text in [*map(get_result_text, results), *model.get_tool_results()]:
        assert "alice" in text and "Bearer [secret]" in text

    for secret in [user.key, CLIENT_SECRET, *server.issued_secrets]:
        leaks.watch_value(secret, secret[:8])
    leaks.assert_no_leaks(stack, also={"model": model.received_text, "results": results})


async def test_token_is_sent_only_to_an_executor_that_exchanges_it(
    stack, api, server, upstream, create_token_client
):
    create_exchange_connector(api, server)
    create_connector(api, upstream.url, "plain")
    user = create_token_client("alice")
    async with await nats.connect(stack.nats_url) as bus:
        subscription = await bus.subscribe(CALL_CONNECTOR.name)
        await bus.flush()
        await bus.flush()
        for tool, is_expected in ("api__plain", False), ("api__t", True):
            call_tool_ok(user, tool)
            message = await subscription.next_msg(10)
            assert tool.encode() in message.data
            assert (user.key.encode() in message.data) == is_expected
