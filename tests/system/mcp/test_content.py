"""Resources, prompts, completion, instructions and MCP Apps through a toolset."""

import base64
import json

import mcp_types as types
import pytest
from aiohttp import web
from mcp import MCPError

from sidelane_protocols.mcp.constants import CAPABILITIES_KEY, REVISION_KEY
from tests.harness.api import assert_rejected, create_key_client
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.mcp_calls import (
    VARIABLES_META_KEY,
    call_toolset_tool,
    create_record,
    list_toolset_tools,
    post_mcp_request,
    register_mcp_server,
)
from tests.harness.mcp_scripted import build_rpc_error
from tests.harness.mcp_sdk import LEGACY, MODERN, open_official_client
from tests.harness.polling import wait_until
from tests.system.turns.common import get_mcp_calls, post_turn

both_eras = pytest.mark.parametrize("revision", [MODERN, LEGACY])

NOTE = {"uri": "note://1", "name": "note", "mimeType": "text/plain"}
LINK = {"type": "resource_link", **NOTE}
APP_META = {"ui": {"resourceUri": "ui://chart/index"}, "ui/resourceUri": "ui://chart/index"}
PAGE_META = {"ui": {"csp": {"connectDomains": ["https://api.example"]}}}
REQUESTS = {
    "resources/list": {},
    "resources/templates/list": {},
    "prompts/list": {},
    "resources/read": {"uri": "note://1"},
    "prompts/get": {"name": "summary"},
    "completion/complete": {
        "ref": {"type": "ref/prompt", "name": "summary"},
        "argument": {"name": "topic", "value": "a"},
    },
}


def send_request(api, method, params=None, variables=None, revision=MODERN):
    params = (REQUESTS.get(method, {}) if params is None else params) | {
        "_meta": {VARIABLES_META_KEY: variables}
    }
    headers = {"mcp-name": params["uri"]} if isinstance(params.get("uri"), str) else {}
    return post_mcp_request(api, method, params, revision=revision, headers=headers).json()


def build_results(text):
    """Return a result for each method, with `text` in every free field."""
    blob = base64.b64encode(text.encode()).decode()
    contents = [
        {"uri": "note://1", "text": text, "_meta": PAGE_META},
        {"uri": "note://1", "blob": blob},
    ]
    blocks = [
        {"type": "text", "text": text},
        {"type": "image", "data": blob, "mimeType": "image/png"},
        {"type": "resource", "resource": contents[1]},
        LINK,
    ]
    template = {"uriTemplate": "note://{id}", "name": "notes", "description": text}
    prompt = {"name": "summary", "description": text, "arguments": [{"name": "topic"}]}
    return {
        "resources/list": {"resources": [NOTE | {"description": text}]},
        "resources/templates/list": {"resourceTemplates": [template]},
        "prompts/list": {"prompts": [prompt]},
        "resources/read": {"contents": contents, "_meta": {"origin": text}},
        "prompts/get": {
            "description": text,
            "messages": [{"role": "user", "content": block} for block in blocks],
        },
        "completion/complete": {"completion": {"values": [text], "total": 2, "hasMore": True}},
    }


@pytest.fixture
def start_content_server(api, start_scripted_server):
    """Register a server whose results contain its name and the request's X-* credentials."""

    def start_server(name, revision=MODERN, **fields):
        server = start_scripted_server(revision)

        def build_result(request):
            credentials = [request.headers.get(header) for header in ("X-Token", "X-Key")]
            text = " ".join(filter(None, [name, *credentials]))
            return build_results(text)[request.json()["method"]]

        server.on |= dict.fromkeys(REQUESTS, build_result)
        server.on["tools/call"] = lambda _: {"content": [LINK], "_meta": {"rows": 3}}
        server.tools += [
            {"name": "chart", "_meta": APP_META},
            {"name": "chart_poll", "_meta": {"ui": {"visibility": ["app"]}}},
        ]
        register_mcp_server(api, server.url, name, **fields)
        return server

    return start_server


def build_sdk_handlers():
    results = build_results("één")

    def create_handler(method, model):
        async def handle_request(context, params):
            if method == "resources/read" and params.uri != NOTE["uri"]:
                raise MCPError(-32602, "Unknown resource")
            return model.model_validate(results[method])

        return handle_request

    return {
        "instructions": "Read the notes first.",
        "on_list_resources": create_handler("resources/list", types.ListResourcesResult),
        "on_list_resource_templates": create_handler(
            "resources/templates/list", types.ListResourceTemplatesResult
        ),
        "on_list_prompts": create_handler("prompts/list", types.ListPromptsResult),
        "on_read_resource": create_handler("resources/read", types.ReadResourceResult),
        "on_get_prompt": create_handler("prompts/get", types.GetPromptResult),
        "on_completion": create_handler("completion/complete", types.CompleteResult),
    }


async def collect_results(url, key, mode):
    async with open_official_client(url, key, mode) as client:
        reference = types.ResourceTemplateReference(type="ref/resource", uri="note://{id}")
        results = [
            await client.list_resources(),
            await client.list_resource_templates(),
            await client.list_prompts(),
            await client.read_resource(NOTE["uri"]),
            await client.get_prompt("summary", {"topic": "a"}),
            await client.complete(reference, {"name": "id", "value": ""}, {"other": "b"}),
        ]
        with pytest.raises(MCPError, match="Unknown resource"):
            await client.read_resource("note://absent")
        return client.instructions, [result.model_dump(exclude={"meta"}) for result in results]


@both_eras
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_official_client_gets_the_direct_results(
    stack, api, start_sdk_server, revision, mode
):
    server = start_sdk_server({}, revision=revision, server_options=build_sdk_handlers())
    register_mcp_server(api, server.url)
    create_record(api, "toolsets", name="all", servers=["crm"])

    actual = await collect_results(f"{stack.url}/toolsets/all/mcp", api.key, mode)

    assert actual == await collect_results(server.url, "unused", mode)
    assert actual[0] == "Read the notes first."


def test_servers_are_opt_in_and_protected_from_deletion(api, start_content_server):
    start_content_server("crm")
    create_record(api, "toolsets", name="all", tools=["*"])
    assert all(send_request(api, method)["error"]["code"] == -32601 for method in REQUESTS)
    assert api.post("/tools/mcp__crm__prompts%2Flist/call", json={}).status_code == 404
    for servers in ["absent"], ["crm", "crm"]:
        assert_rejected(api.post("/toolsets", json={"name": "notes", "servers": servers}))

    create_record(api, "toolsets", name="notes", servers=["crm"])
    response = api.delete("/mcp_servers/crm")
    assert (response.status_code, "toolsets/notes" in response.text) == (409, True)


@both_eras
def test_identifiers_of_two_servers_do_not_collide(api, start_content_server, revision):
    start_content_server("crm")
    docs = start_content_server("docs", LEGACY)
    start_content_server("unlisted")
    create_record(api, "aliases", name="search", tool="mcp__docs__work")
    create_record(api, "toolsets", name="all", tools=["*"], servers=["crm", "docs"])

    def get_result(method, params=None):
        return send_request(api, method, params, revision=revision)["result"]

    uris = [resource["uri"] for resource in get_result("resources/list")["resources"]]
    assert uris == ["note://1", "sidelane://docs/note://1"]
    names = [prompt["name"] for prompt in get_result("prompts/list")["prompts"]]
    for server, uri, name in zip(["crm", "docs"], uris, names, strict=True):
        content = get_result("resources/read", {"uri": uri})["contents"][0]
        assert content == {"uri": uri, "text": server, "_meta": PAGE_META}
        blocks = [item["content"] for item in get_result("prompts/get", {"name": name})["messages"]]
        assert (blocks[0]["text"], blocks[2]["resource"]["uri"]) == (server, uri)
        assert blocks[3]["uri"] == uri

    def get_link(tool):
        return call_toolset_tool(api, tool, revision=revision)["result"]["content"][0]["uri"]

    assert [get_link("mcp__crm__work"), get_link("mcp__docs__work")] == uris
    assert get_link("alias__search") == uris[1]
    unlisted = {"uri": get_link("mcp__unlisted__work")}
    error = send_request(api, "resources/read", unlisted, revision=revision)["error"]
    assert (error["code"], error["data"]) == (-32602 if revision == MODERN else -32002, unlisted)

    template = get_result("resources/templates/list")["resourceTemplates"][1]["uriTemplate"]
    params = {"argument": {"name": "id", "value": "1"}, "context": {"arguments": {"a": "b"}}}
    get_result("completion/complete", params | {"ref": {"type": "ref/resource", "uri": template}})
    forwarded = docs.filter_requests("completion/complete")[0].json()["params"]
    assert forwarded | {"_meta": None} == params | {
        "ref": {"type": "ref/resource", "uri": "note://{id}"},
        "_meta": None,
    }


def test_pagination_continues_each_server_and_reports_failures(api, start_content_server):
    crm, docs, broken, plain = map(start_content_server, ["crm", "docs", "broken", "plain"])

    def list_page(request):
        index = int(request.json()["params"].get("cursor", 0))
        resources = [{"uri": f"note://{index}", "name": f"page {index}"}, {"name": "no URI"}]
        return {"resources": resources} | ({"nextCursor": str(index + 1)} if index < 2 else {})

    docs.on["resources/list"] = list_page
    broken.on["resources/list"] = lambda _: web.Response(status=500)
    plain.on["resources/list"] = lambda request: build_rpc_error(request, -32601, "Unknown", 404)
    create_record(api, "toolsets", name="all", servers=["crm", "docs", "broken", "plain"])

    pages = [send_request(api, "resources/list")["result"]]
    while "nextCursor" in pages[-1]:
        pages.append(
            send_request(api, "resources/list", {"cursor": pages[-1]["nextCursor"]})["result"]
        )

    names = [[resource["name"] for resource in page["resources"]] for page in pages]
    assert names == [["note", "page 0"], ["page 1"], ["page 2"]]
    [(server, message)] = pages[0]["_meta"]["artific/server_errors"].items()
    assert (server, "HTTP 500" in message) == ("broken", True)
    assert len(plain.filter_requests("resources/list")) == 1

    crm.on = docs.on = plain.on = broken.on
    assert send_request(api, "resources/list")["error"]["code"] == -32603


def test_invalid_params_are_not_forwarded(api, start_content_server):
    crm = start_content_server("crm")
    create_record(api, "toolsets", name="all", servers=["crm"])
    for method, params in [
        *(("prompts/list", {"cursor": cursor}) for cursor in ("", "é", "e30=", 1, [])),
        ("resources/read", {"uri": 1}),
        ("prompts/get", {"name": "summary", "arguments": {"topic": 1}}),
        ("completion/complete", REQUESTS["completion/complete"] | {"ref": {"type": []}}),
        ("completion/complete", REQUESTS["completion/complete"] | {"argument": {}}),
    ]:
        assert send_request(api, method, params)["error"]["code"] == -32602
        assert crm.filter_requests(method) == []
    mismatch = post_mcp_request(api, "resources/read", {"uri": "note://1"})
    assert mismatch.json()["error"]["code"] == -32020


def test_lists_use_each_customers_variables(api, start_content_server):
    call_variables = {"properties": {"account": {"type": "string"}}, "required": ["account"]}
    start_content_server("crm", headers={"X-Token": "{@account}"}, call_variables=call_variables)
    create_record(api, "toolsets", name="all", servers=["crm"])

    for account in "acct-1001", "acct-1002":
        result = send_request(api, "resources/list", variables={"account": account})["result"]
        assert result["resources"][0]["description"] == f"crm {account}"
        assert (result["cacheScope"], result["ttlMs"]) == ("private", 0)
    for method in REQUESTS:
        assert send_request(api, method)["error"] == {
            "code": -32602,
            "message": f"mcp__crm__{method} requires account.",
        }


def test_policy_applies_to_every_method(stack, api, start_content_server):
    crm = start_content_server("crm")
    crm.on["server/discover"] = lambda _: {"supportedVersions": [MODERN], "instructions": "Use it."}
    api.post("/mcp_servers/crm/refresh")
    create_record(api, "toolsets", name="all", description="Support.", servers=["crm"])
    excluded = create_key_client(stack, api, policy={"tools": ["api__*"]})
    reader = create_key_client(stack, api, policy={"tools": ["mcp__crm__resources/*"]})

    responses = {method: send_request(excluded, method) for method in REQUESTS}

    assert responses["resources/list"]["result"]["resources"] == []
    assert responses["resources/read"]["error"]["code"] == -32602
    assert not any(map(crm.filter_requests, REQUESTS))
    assert send_request(excluded, "server/discover")["result"]["instructions"] == "Support."
    instructions = send_request(reader, "server/discover")["result"]["instructions"]
    assert instructions == "Support.\n\nUse it."
    assert "result" in send_request(reader, "resources/read")
    assert "error" in send_request(reader, "prompts/get")

    def list_audited_tools(event_type):
        return api.get("/audit", params={"type": event_type}).text

    wait_until(lambda: "mcp__crm__resources/read" in list_audited_tools("tool.called"))
    wait_until(lambda: "mcp__crm__prompts/get" in list_audited_tools("tool.refused"))
    assert "note://" not in api.get("/audit").text


@both_eras
def test_app_metadata_passes_through(api, start_content_server, revision):
    start_content_server("crm")
    docs = start_content_server("docs")
    create_record(api, "toolsets", name="all", tools=["*"], servers=["crm", "docs"])

    tools = list_toolset_tools(api, revision=revision)

    uri = "ui://sidelane.docs/chart/index"
    assert tools["mcp__crm__chart"]["_meta"] == APP_META
    assert tools["mcp__docs__chart"]["_meta"] == {"ui": {"resourceUri": uri}, "ui/resourceUri": uri}
    assert tools["mcp__docs__chart_poll"]["_meta"] == {"ui": {"visibility": ["app"]}}
    send_request(api, "resources/read", {"uri": uri}, revision=revision)
    assert docs.filter_requests("resources/read")[0].headers["Mcp-Name"] == "ui://chart/index"
    for tool in "mcp__docs__chart", "mcp__docs__chart_poll":
        assert call_toolset_tool(api, tool, revision=revision)["result"]["_meta"]["rows"] == 3


@both_eras
def test_apps_capability_is_declared_only_for_a_client_that_has_it(
    api, start_content_server, revision
):
    crm = start_content_server("crm")
    create_record(api, "toolsets", name="all", tools=["*"], servers=["crm"])
    apps = {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}

    for capabilities in {"extensions": apps}, {}:
        params = {"name": "mcp__crm__chart"}
        headers = {"mcp-protocol-version": revision}
        if revision == MODERN:
            params["_meta"] = {REVISION_KEY: revision, CAPABILITIES_KEY: capabilities}
            headers |= {"mcp-method": "tools/call", "mcp-name": params["name"]}
        else:
            handshake = {"protocolVersion": revision, "capabilities": capabilities}
            response = post_mcp_request(api, "initialize", handshake, revision=revision)
            assert apps.keys() <= response.json()["result"]["capabilities"]["extensions"].keys()
            headers["mcp-session-id"] = response.headers["mcp-session-id"]
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        response = api.post("/toolsets/all/mcp", json=message, headers=headers)

        assert response.json()["result"]["_meta"]["rows"] == 3
        upstream_meta = crm.filter_requests("tools/call")[-1].json()["params"]["_meta"]
        assert upstream_meta[CAPABILITIES_KEY] == capabilities


def test_app_only_tool_is_hidden_from_models(api, start_content_server, start_model):
    crm = start_content_server("crm")
    create_record(api, "toolsets", name="listed", tools=["*"])
    create_record(api, "toolsets", name="routed", tools=["*"], router=True)

    model = start_model("Done.")
    post_turn(api, model, {"type": "toolset", "name": "listed"}, "mcp__crm__chart_poll")
    assert model.get_tool_names() == ["mcp__crm__chart", "mcp__crm__work"]

    model = start_model(
        build_tool_call_response("core__search_tools", query="chart"),
        build_tool_call_response("core__call_tool", tool="mcp__crm__chart_poll"),
        "Done.",
    )
    search = get_mcp_calls(post_turn(api, model, {"type": "toolset", "name": "routed"}))[0]
    assert [tool["name"] for tool in json.loads(search["output"])["tools"]] == ["mcp__crm__chart"]
    assert crm.filter_requests("tools/call") == []


@both_eras
def test_no_value_leaks_from_any_method(api, start_content_server, leaks, revision):
    token, key = leaks.create_canary("token"), leaks.create_canary("install")
    crm = start_content_server(
        "crm",
        revision,
        headers={"X-Token": "{@token}", "X-Key": "{$key}"},
        install_values={"key": {"type": "secret", "value": key}},
        call_variables={"properties": {"token": {"type": "string", "x-secret": True}}},
    )
    crm.on["server/discover"] = lambda _: {"supportedVersions": [MODERN], "instructions": key}
    crm.on["tools/call"] = lambda _: {"content": [], "_meta": {"echo": [token, key]}}
    create_record(api, "toolsets", name="all", tools=["*"], servers=["crm"])
    variables = {"token": token, "ignored": leaks.create_canary("ignored")}
    outputs = [api.post("/mcp_servers/crm/refresh").text, send_request(api, "server/discover")]

    for method, expected in build_results("crm [secret] [secret]").items():
        result = send_request(api, method, variables=variables, revision=LEGACY)["result"]
        assert result == expected
        crm.on[method] = lambda request: build_rpc_error(request, -32603, f"{token} {key}")
        outputs.append(send_request(api, method, variables=variables, revision=revision))
        assert "[secret] [secret]" in outputs[-1]["error"]["message"]
        outputs.append(send_request(api, method, variables={"token": [token]}))
    crm.on["prompts/list"] = lambda _: {"prompts": [], "nextCursor": token}
    outputs.append(send_request(api, "prompts/list", variables=variables))
    assert "cursor that contains a secret" in outputs[-1]["error"]["message"]
    outputs.append(call_toolset_tool(api, "mcp__crm__chart", {}, variables, revision=revision))
    assert outputs[-1]["result"]["_meta"]["echo"] == ["[secret]", "[secret]"]

    assert not any(b"ignored-" in request.body for request in crm.upstream.requests)
    leaks.assert_no_leaks(also={"replies": outputs, "audit": api.get("/audit").text})
