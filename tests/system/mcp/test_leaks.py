"""No variable value is stored or emitted by the MCP endpoint or by upstream MCP calls."""

import base64
import json

import pytest
from aiohttp import web

from tests.harness.mcp_calls import (
    VARIABLES_META_KEY,
    call_toolset_tool,
    create_record,
    list_toolset_tools,
    post_mcp_request,
    register_mcp_server,
)
from tests.harness.mcp_scripted import build_rpc_error
from tests.harness.mcp_sdk import LEGACY, MODERN


def join_secret_headers(request):
    return " ".join(request.headers.get(name, "") for name in ("X-Token", "X-Key", "Authorization"))


def echo_in_all_fields(request):
    text = join_secret_headers(request)
    data = base64.b64encode(text.encode()).decode()
    content = [
        {"type": "text", "text": text},
        {"type": "image", "data": data, "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": f"echo://{text}", "blob": data}},
    ]
    return {"content": content, "structuredContent": {text: [text]}, "_meta": {"echo": text}}


ECHO_HANDLERS = [
    echo_in_all_fields,
    lambda request: echo_in_all_fields(request) | {"isError": True},
    lambda request: build_rpc_error(request, -32603, join_secret_headers(request)),
    lambda request: build_rpc_error(
        request, -32603, "x" * 3940 + join_secret_headers(request), status=500
    ),
    lambda request: web.Response(text="{" + join_secret_headers(request)),
]


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_no_value_leaks_in_either_direction(api, start_scripted_server, leaks, revision):
    crm = start_scripted_server(revision)
    variables = {"token": leaks.create_canary("token"), "region": leaks.create_canary("region")}
    crm.on["tools/list"] = lambda request: {
        "tools": [
            {
                "name": "work",
                "description": join_secret_headers(request),
                "title": join_secret_headers(request),
            },
            {"name": join_secret_headers(request)},
        ]
    }
    properties = {"token": {"type": "string", "x-secret": True}, "region": {"type": "string"}}
    record = register_mcp_server(
        api,
        crm.url,
        headers={"X-Token": "{@token}", "X-Region": "{@region}", "X-Key": "{$key}"},
        install_values={"key": {"type": "secret", "value": leaks.create_canary("install")}},
        call_variables={"properties": properties},
        auth={"type": "bearer", "token": leaks.create_canary("auth")},
    )
    create_record(api, "toolsets", name="all", tools=["*"])
    outputs = [record, list_toolset_tools(api, revision=revision)]

    for crm.on["tools/call"] in ECHO_HANDLERS:
        request_variables = variables | {"ignored": leaks.create_canary("ignored")}
        outputs.append(
            call_toolset_tool(api, "mcp__crm__work", {}, request_variables, revision=revision)
        )
    assert crm.filter_requests("tools/call")[0].headers["X-Token"] == variables["token"]
    assert all("[secret]" in json.dumps(output) for output in outputs[:5])

    token = variables["token"]
    for invalid_variables in {"token": token + "\n"}, {"token": [token]}, token:
        outputs.append(
            call_toolset_tool(api, "mcp__crm__work", {}, invalid_variables, revision=revision)
        )
    outputs.append(call_toolset_tool(api, token, {token: token}, revision=revision))
    outputs.append(
        post_mcp_request(
            api, token, {"_meta": {VARIABLES_META_KEY: variables}}, revision=revision
        ).text
    )
    outputs.append(api.post("/toolsets/all/mcp", content=json.dumps(variables)[:-1]).text)
    crm.on["tools/list"] = ECHO_HANDLERS[2]
    outputs.append(api.post("/mcp_servers/crm/refresh").text)
    assert "[secret]" in outputs[-1]
    assert not any(b"ignored-" in request.body for request in crm.upstream.requests)

    leaks.assert_no_leaks(also={"replies": outputs, "audit": api.get("/audit").text})
