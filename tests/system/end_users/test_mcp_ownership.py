import asyncio

import pytest

from tests.harness.mcp_calls import create_record
from tests.harness.mcp_sdk import LEGACY
from tests.harness.runs import BlockingHandler
from tests.system.mcp.test_tasks import create_task, send_request, wait_for_task


@pytest.fixture(params=["token", "header"])
def customers(request, stack, api, issuer):
    """Client options for two end users who have the same credential owner and account."""
    issuer.declare(api)
    variables = {"Sidelane-Tool-Variables": '{"account_id": "acct-ada"}'}

    def build_headers(name):
        if request.param == "token":
            return {"Authorization": f"Bearer {issuer.issue_user_token(name)}"}
        return {"Authorization": f"Bearer {api.key}", "Sidelane-End-User": name, **variables}

    return [{"headers": build_headers(name)} for name in ("ada", "ben")]


def test_task_belongs_to_its_end_user(stack, api, customers):
    api.patch("/toolsets/all", json={"task_tools": ["api__t"]}).raise_for_status()
    ada, ben = (stack.create_client(**options) for options in customers)
    task_id = create_task(ada, api.toolset["members"][0]["name"])

    for method in "tasks/get", "tasks/cancel":
        for other in ben, api:
            assert "Unknown task" in send_request(other, method, taskId=task_id)["error"]["message"]
    assert wait_for_task(ada, task_id)["status"] == "completed"


def test_task_accepts_secure_arguments(api, upstream):
    api.patch("/toolsets/all", json={"task_tools": ["api__t"]}).raise_for_status()
    name = api.toolset["members"][0]["name"]
    wait_for_task(api, create_task(api, name, secureArguments={"account_id": "acct-1"}))
    assert upstream.requests[0].path == "/accounts/acct-1"


async def open_session(client):
    params = {"protocolVersion": LEGACY, "capabilities": {}}
    message = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}
    response = await client.post("/toolsets/all/mcp", json=message)
    return {"mcp-session-id": response.headers["mcp-session-id"], "mcp-protocol-version": LEGACY}


@pytest.mark.timing
async def test_session_id_is_useless_to_another_end_user(stack, api, upstream, customers):
    upstream.default = handler = BlockingHandler()
    ada, ben = (stack.create_async_client(**options) for options in customers)
    headers = await open_session(ada)

    def post_message(client, **fields):
        return client.post("/toolsets/all/mcp", json={"jsonrpc": "2.0", **fields}, headers=headers)

    params = {"name": api.toolset["members"][0]["name"]}
    call = asyncio.create_task(post_message(ada, id=1, method="tools/call", params=params))
    async with asyncio.timeout(20):
        while not handler.blocked_count:
            await asyncio.sleep(0.02)
        await post_message(ben, method="notifications/cancelled", params={"requestId": 1})
        await asyncio.sleep(0.5)
        assert handler.blocked_count == 1
        await post_message(ada, method="notifications/cancelled", params={"requestId": 1})
        await call


async def test_stream_of_a_token_ends_when_its_issuer_is_deleted(stack, api, upstream, issuer):
    issuer.declare(api)
    client = stack.create_async_client(issuer.issue_user_token())
    headers = await open_session(client) | {"accept": "text/event-stream"}
    async with (
        asyncio.timeout(10),
        client.stream("GET", "/toolsets/all/mcp", headers=headers) as response,
    ):
        lines = response.aiter_lines()
        create_record(api, "api_connectors", name="new", http_url=upstream.url)
        while "notifications/tools/list_changed" not in await anext(lines):
            pass
        api.delete("/issuers/customers").raise_for_status()
        assert not [line async for line in lines if line.startswith("data:")]
