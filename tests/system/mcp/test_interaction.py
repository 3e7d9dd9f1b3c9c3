"""Progress, cancellation and elicitation between MCP clients and upstream servers."""

import asyncio
import contextlib
import json
import threading

import httpx2
import mcp_types as types
import pytest
from aiohttp import web
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.harness.connections import create_end_user_client
from tests.harness.mcp_calls import (
    TOKEN_HEADER,
    VARIABLES_META_KEY,
    create_record,
    register_mcp_server,
)
from tests.harness.mcp_scripted import (
    build_rpc_response,
    build_text_result,
    encode_sse_event,
    open_stream,
)
from tests.harness.mcp_sdk import LEGACY, MODERN
from tests.harness.polling import wait_until_async

ENDPOINT = "/toolsets/all/mcp"
TOOL = "mcp__crm__work"
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}}
ACCEPTED = {"action": "accept", "content": {"name": "Ada"}}
VARIABLES = {"customer_token": "fake-token-for-docs-0001"}


def register_server(api, server, **fields):
    register_mcp_server(api, server.url, **TOKEN_HEADER, **fields)
    create_record(api, "toolsets", name="all", tools=["*"], servers=["crm"])


@contextlib.asynccontextmanager
async def open_client(stack, api, revision, **options):
    headers = {"Authorization": f"Bearer {api.key}"}
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=30) as http:
        transport = streamable_http_client(stack.url + ENDPOINT, http_client=http)
        mode = "auto" if revision == MODERN else "legacy"
        async with Client(transport, mode=mode, **options) as client:
            yield client


def build_input_required(message, state, **params):
    params = {"message": message, "requestedSchema": SCHEMA} | params
    requests = {"who": {"method": "elicitation/create", "params": params}}
    return {"resultType": "input_required", "inputRequests": requests, "requestState": state}


def elicit_by_result(request):
    params, token = request.json()["params"], request.headers["Authorization"]
    if "inputResponses" not in params:
        return build_input_required(f"Name for {token}?", token)
    assert params["requestState"] == token
    name = params["inputResponses"]["who"]["content"]["name"]
    return build_text_result(name) | {"messages": []}


async def elicit_by_request(context, _):
    message = f"Name for {context.request.headers['authorization']}?"
    result = await context.session.elicit_form(
        message, SCHEMA, related_request_id=context.request_id
    )
    return result.content["name"]


@pytest.fixture
def start_eliciting_server(start_scripted_server, start_sdk_server):
    def start_server(revision):
        if revision == LEGACY:
            return start_sdk_server({"work": ({}, elicit_by_request)}, revision=LEGACY)
        server = start_scripted_server()
        server.on["tools/call"] = server.on["prompts/get"] = elicit_by_result
        return server

    return start_server


def post_modern_request(
    api, method="tools/call", name=TOOL, variables=VARIABLES, capabilities=None, **params
):
    meta = {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": capabilities or {"elicitation": {}},
        VARIABLES_META_KEY: variables,
    }
    params |= {"name": name, "_meta": meta}
    headers = {"mcp-protocol-version": MODERN, "mcp-method": method, "mcp-name": name}
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return api.post(ENDPOINT, json=message, headers=headers).json()


def initialize_session(api, **capabilities):
    params = {"protocolVersion": LEGACY, "capabilities": capabilities}
    message = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}
    session_id = api.post(ENDPOINT, json=message).headers["mcp-session-id"]
    return {"mcp-protocol-version": LEGACY, "mcp-session-id": session_id}


def build_legacy_call(variables=VARIABLES):
    params = {"name": TOOL, "_meta": {VARIABLES_META_KEY: variables}}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


@pytest.mark.parametrize("client_revision", [MODERN, LEGACY])
@pytest.mark.parametrize("server_revision", [MODERN, LEGACY])
async def test_progress_is_relayed_and_masked(
    stack, api, start_sdk_server, client_revision, server_revision
):
    async def report_progress(context, _):
        for progress in 1, 1, 2:
            message = context.request.headers["authorization"]
            await context.session.report_progress(progress, 2, message)
        return "done"

    async def record_progress(*update):
        updates.append(update)

    updates = []
    crm = start_sdk_server({"work": ({}, report_progress)}, revision=server_revision)
    register_server(api, crm)
    async with open_client(stack, api, client_revision) as client:
        result = await client.call_tool(
            TOOL, progress_callback=record_progress, meta={VARIABLES_META_KEY: VARIABLES}
        )

    assert result.content[0].text == "done"
    assert updates == [(1, 2, "Bearer [secret]"), (2, 2, "Bearer [secret]")]
    [call] = [request for request in crm.recorded_requests if request.method == "tools/call"]
    assert len(call.message["params"]["_meta"]["progressToken"]) == 16


@pytest.mark.parametrize(
    ("client_revision", "server_revision"), [(MODERN, MODERN), (LEGACY, MODERN), (LEGACY, LEGACY)]
)
async def test_elicitation_is_relayed_and_masked(
    stack, api, start_eliciting_server, client_revision, server_revision
):
    async def answer_elicitation(_, params):
        messages.append(params.message)
        await asyncio.sleep(2.2)  # Longer than `timeout_seconds`.
        return types.ElicitResult(**ACCEPTED)

    messages = []
    register_server(api, start_eliciting_server(server_revision), timeout_seconds=2)
    options = {"elicitation_callback": answer_elicitation}
    async with open_client(stack, api, client_revision, **options) as client:
        result = await client.call_tool(TOOL, meta={VARIABLES_META_KEY: VARIABLES})

    assert result.content[0].text == "Ada"
    assert messages == ["Name for Bearer [secret]?"]


def test_stateless_client_of_legacy_server_gets_clear_error(api, start_eliciting_server):
    crm = start_eliciting_server(LEGACY)
    register_server(api, crm)
    crm.recorded_requests.clear()  # The tool list is also read with capabilities.

    result = post_modern_request(api)["result"]

    assert result["isError"]
    assert "Upgrade the server, or connect with revision" in result["content"][0]["text"]
    handshakes = [request for request in crm.recorded_requests if request.method == "initialize"]
    assert {str(request.message["params"]["capabilities"]) for request in handshakes} == {"{}"}


@pytest.mark.parametrize(("method", "name"), [("tools/call", TOOL), ("prompts/get", "greeting")])
def test_request_state_is_bound_to_the_request(stack, api, start_eliciting_server, method, name):
    crm = start_eliciting_server(MODERN)
    register_server(api, crm)
    state = post_modern_request(api, method, name)["result"]["requestState"]
    retry = {"requestState": state, "inputResponses": {"who": ACCEPTED}}
    other_key = stack.create_client(create_record(api, "keys")["key"])

    for client, changes in [
        (other_key, {}),
        (api, {"variables": {"customer_token": "fake-token-for-docs-0002"}}),
        (api, {"variables": VARIABLES | {"undeclared": 1}}),
        (api, {"arguments": {"amount": "1"}}),
        (api, {"requestState": state[:-8] + "AAAAAAAA"}),
        (api, {"requestState": "v1.999.AAAA"}),
        (api, {"requestState": 7}),
    ]:
        response = post_modern_request(client, method, name, **retry | changes)
        assert response["error"]["code"] == -32602, changes

    assert len(crm.filter_requests(method)) == 1
    result = post_modern_request(api, method, name, **retry)["result"]
    assert result["resultType"] == "complete" and not result.get("isError")
    assert len(crm.filter_requests(method)) == 2


def test_request_state_is_bound_to_the_end_user(stack, api, start_eliciting_server):
    crm = start_eliciting_server(MODERN)
    register_server(api, crm)
    ada, ben = (create_end_user_client(stack, api, name) for name in ("ada", "ben"))
    state = post_modern_request(ada)["result"]["requestState"]
    retry = {"requestState": state, "inputResponses": {"who": ACCEPTED}}

    for other in ben, api:
        assert post_modern_request(other, **retry)["error"]["code"] == -32602
    assert len(crm.filter_requests("tools/call")) == 1
    assert post_modern_request(ada, **retry)["result"]["content"][0]["text"] == "Ada"


@pytest.mark.parametrize(
    "input_request",
    [
        {"method": "sampling/createMessage", "params": {}},
        {"method": "roots/list"},
        {"method": "elicitation/create", "params": {"mode": "url", "message": "Sign in."}},
        7,
    ],
)
def test_only_declared_elicitation_is_relayed(api, start_scripted_server, input_request):
    crm = start_scripted_server()
    crm.on["tools/call"] = lambda _: {
        "resultType": "input_required",
        "inputRequests": {"first": input_request},
    }
    register_server(api, crm)

    capabilities = {"elicitation": {}, "sampling": {}, "roots": {}}
    result = post_modern_request(api, capabilities=capabilities)["result"]

    assert result["isError"] and "did not declare" in result["content"][0]["text"]
    meta = crm.filter_requests("tools/call")[0].json()["params"]["_meta"]
    assert meta["io.modelcontextprotocol/clientCapabilities"] == {"elicitation": {"form": {}}}


@pytest.mark.parametrize("source", ["variable", "stored"])
def test_input_request_key_with_a_secret_is_rejected(api, start_scripted_server, source):
    def request_input(request):
        key = request.headers["Authorization" if source == "variable" else "X-Api-Key"]
        params = {"message": "Continue?", "requestedSchema": {"type": "object", "properties": {}}}
        input_request = {"method": "elicitation/create", "params": params}
        return {"resultType": "input_required", "inputRequests": {key: input_request}}

    crm = start_scripted_server()
    crm.on["tools/call"] = request_input
    register_server(api, crm)
    changes = {
        "headers": api.get("/mcp_servers/crm").json()["headers"] | {"X-Api-Key": "{$key}"},
        "install_values": {"key": {"type": "secret", "value": "stored-api-key-0001"}},
    }
    api.patch("/mcp_servers/crm", json=changes).raise_for_status()
    api.post("/mcp_servers/crm/refresh").raise_for_status()

    result = post_modern_request(api, capabilities={"elicitation": {}})["result"]

    assert result["isError"] and "contains a secret" in result["content"][0]["text"]
    assert "inputRequests" not in result


def test_missing_capability_error_is_relayed_and_masked(api, start_scripted_server):
    def reject_call(request):
        error = {"code": -32021, "message": request.headers["Authorization"], "data": data}
        return web.json_response({"jsonrpc": "2.0", "id": 1, "error": error}, status=400)

    data = {"requiredCapabilities": {"sampling": {}}}
    crm = start_scripted_server()
    crm.on["tools/call"] = reject_call
    register_server(api, crm)

    error = post_modern_request(api)["error"]

    assert (error["code"], error["data"]) == (-32021, data)
    assert error["message"].endswith("Bearer [secret]")
    assert post_modern_request(api, capabilities={"sampling": {}})["result"]["isError"]


def test_url_elicitation_error_keeps_its_urls(api, start_scripted_server, leaks):
    def reject_call(request):
        elicitation = {"mode": "url", "elicitationId": "1", "url": url}
        data = {"elicitations": [elicitation | {"message": request.headers["Authorization"]}]}
        error = {"code": -32042, "message": "Sign in.", "data": data}
        return web.json_response({"jsonrpc": "2.0", "id": request.json()["id"], "error": error})

    url, variables = "https://crm.example/connect", {"customer_token": leaks.create_canary()}
    crm = start_scripted_server(LEGACY)
    crm.on["tools/call"] = crm.on["prompts/get"] = reject_call
    register_server(api, crm)

    headers = initialize_session(api, elicitation={"url": {}})
    error = api.post(ENDPOINT, json=build_legacy_call(variables), headers=headers).json()["error"]
    result = post_modern_request(api, variables=variables)["result"]
    prompt_error = post_modern_request(api, "prompts/get", "summary", variables)["error"]

    [elicitation] = error["data"]["elicitations"]
    assert (error["code"], elicitation["url"]) == (-32042, url)
    assert result["isError"] and result["content"][0]["text"].endswith(f"Bearer [secret] {url}")
    assert prompt_error["message"].endswith(url)
    leaks.assert_no_leaks(also={"replies": [error, result, prompt_error]})


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
async def test_elicitation_during_resource_read(stack, api, start_scripted_server, revision):
    def read_resource(request):
        params = request.json()["params"]
        if "inputResponses" not in params:
            return build_input_required(request.headers["Authorization"], "state")
        name = params["inputResponses"]["who"]["content"]["name"]
        return {"contents": [{"uri": params["uri"], "text": f"{params['requestState']} {name}"}]}

    async def answer_elicitation(_, params):
        messages.append(params.message)
        return types.ElicitResult(**ACCEPTED)

    crm, messages = start_scripted_server(), []
    crm.on["resources/read"] = read_resource
    register_server(api, crm)

    async with open_client(stack, api, revision, elicitation_callback=answer_elicitation) as client:
        result = await client.read_resource("note://1", meta={VARIABLES_META_KEY: VARIABLES})

    assert (result.contents[0].text, messages) == ("state Ada", ["Bearer [secret]"])


async def test_url_elicitation_gets_an_id_for_a_legacy_client(stack, api, start_scripted_server):
    def elicit_url(request):
        if responses := request.json()["params"].get("inputResponses"):
            return build_text_result(responses["login"]["action"])
        params = {"mode": "url", "message": "Sign in.", "url": "https://crm.example/login"}
        requests = {"login": {"method": "elicitation/create", "params": params}}
        return {"resultType": "input_required", "inputRequests": requests}

    async def decline_elicitation(_, params):
        received.append(params)
        return types.ElicitResult(action="decline")

    received, crm = [], start_scripted_server()
    crm.on["tools/call"] = elicit_url
    register_server(api, crm)
    async with open_client(stack, api, LEGACY, elicitation_callback=decline_elicitation) as client:
        result = await client.call_tool(TOOL, meta={VARIABLES_META_KEY: VARIABLES})

    assert result.content[0].text == "decline"
    assert received[0].url == "https://crm.example/login" and received[0].elicitation_id


async def test_other_replica_accepts_messages_of_the_same_client_only(
    start_stack, start_sdk_server
):
    stack = start_stack(["gateway", "gateway", "vault", "mcp-proxy", "mcp-proxy"])
    api, other_replica_url = stack.create_organization_client(), stack.urls[1] + ENDPOINT
    has_started, is_cancelled = threading.Event(), threading.Event()

    async def wait_for_cancellation(*_):
        has_started.set()
        try:
            await asyncio.Event().wait()
        finally:
            is_cancelled.set()

    crm = start_sdk_server({"work": ({}, elicit_by_request)}, revision=LEGACY)
    register_server(api, crm)
    headers = initialize_session(api, elicitation={})
    other_key = create_record(api, "keys")["key"]
    other_clients = [
        headers | {"authorization": f"Bearer {other_key}"},
        initialize_session(api, elicitation={}),
        {},
    ]
    async with stack.create_async_client(api.key) as client:
        # Different variables are owned by different proxy replicas.
        for index in range(6):
            call = build_legacy_call({"customer_token": f"fake-token-for-docs-000{index}"})
            async with client.stream("POST", ENDPOINT, json=call, headers=headers) as stream:
                messages = (
                    json.loads(line[5:])
                    async for line in stream.aiter_lines()
                    if line.startswith("data:")
                )
                answer = {"jsonrpc": "2.0", "id": (await anext(messages))["id"], "result": ACCEPTED}
                status_codes = [
                    (await client.post(other_replica_url, json=answer, headers=sender)).status_code
                    for sender in [*other_clients, headers, headers]
                ]
                assert status_codes == [400, 400, 400, 202, 400]
                [response] = [message async for message in messages]
                assert response["result"]["content"][0]["text"] == "Ada"

        crm.tools["work"] = ({}, wait_for_cancellation)
        pending = asyncio.create_task(
            client.post(ENDPOINT, json=build_legacy_call(), headers=headers)
        )
        await wait_until_async(has_started.is_set)
        cancellation = {
            "jsonrpc": "2.0",
            "method": "notifications/cancelled",
            "params": {"requestId": 1},
        }
        for sender in other_clients:
            await client.post(other_replica_url, json=cancellation, headers=sender)
        await asyncio.sleep(0.3)
        assert not pending.done() and not is_cancelled.is_set()
        await client.post(other_replica_url, json=cancellation, headers=headers)
        assert (await pending).json()["error"]["code"] == -32800
        await wait_until_async(is_cancelled.is_set)


async def test_no_value_leaks_from_interaction(stack, api, start_scripted_server, leaks):
    variables = {"customer_token": leaks.create_canary("token")}
    answer = {"action": "accept", "content": {"name": leaks.create_canary("answer")}}
    received = []

    async def handle_call(request):
        params, token = request.json()["params"], request.headers["Authorization"]
        stream = await open_stream(request)
        progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1}
        notification = {"method": "notifications/progress", "params": progress | {"message": token}}
        result = build_text_result("done") | {"resultType": "complete"}
        if "inputResponses" not in params:
            schema = {"type": "object", "properties": {"name": {"type": "string", "title": token}}}
            result = build_input_required(token, token, requestedSchema=schema)
        await stream.write(encode_sse_event(notification))
        await stream.write(encode_sse_event(build_rpc_response(request, result)))
        return stream

    async def record_progress(*update):
        received.append(update)

    async def answer_elicitation(_, params):
        received.append(params)
        return types.ElicitResult(**answer)

    crm = start_scripted_server()
    crm.on["tools/call"] = handle_call
    register_server(api, crm)
    for revision in MODERN, LEGACY:
        options = {"elicitation_callback": answer_elicitation}
        async with open_client(stack, api, revision, **options) as client:
            result = await client.call_tool(
                TOOL, progress_callback=record_progress, meta={VARIABLES_META_KEY: variables}
            )
        assert result.content[0].text == "done"
    crm.on["tools/call"] = elicit_by_result
    received.append(post_modern_request(api, variables=variables)["result"])

    assert len(received) >= 5 and received[-1]["requestState"]
    await asyncio.to_thread(leaks.assert_no_leaks, also={"client": repr(received)})
