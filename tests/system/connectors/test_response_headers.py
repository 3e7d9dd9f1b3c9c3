"""A connector's `response_headers`."""

import pytest
from aiohttp import web

from tests.harness.api import (
    SECRET,
    STRING,
    assert_created,
    assert_rejected,
    build_object_schema,
    call_tool_ok,
    create_connector,
)
from tests.harness.runs import wait_for_run

INTEGER = {"type": "integer"}
LINK = '</items?cursor=page-two>; rel="next"'


def respond_with_link(_):
    return web.json_response([1], headers={"Link": LINK, "X-Total-Count": "60", "X-Other": "x"})


def test_headers_leave_content_and_structured_content_unchanged(api, upstream):
    upstream.default = respond_with_link
    create_connector(api, upstream.url)
    result = call_tool_ok(api)
    assert result["response_headers"] == {"Link": LINK, "X-Total-Count": "60"}
    assert result["content"] == [{"type": "text", "text": "[1]"}]
    assert result["structured_content"] == [1]

    run = api.post("/tools/api__t/call", json={"background": True}).json()
    assert wait_for_run(api, run)["result"]["response_headers"] == result["response_headers"]


def test_scripts_and_workflows_receive_only_the_body(api, upstream):
    upstream.default = lambda _: web.Response(text="plain", headers={"Link": LINK})
    create_connector(api, upstream.url)
    script = {"name": "t", "tools": ["api__t"], "source": "await call_tool('api__t')"}
    assert_created(api.post("/scripts", json=script))
    assert_created(
        api.post("/workflows", json={"name": "t", "steps": [{"id": "a", "tool": "api__t"}]})
    )
    assert call_tool_ok(api, "script__t")["content"] == [{"type": "text", "text": "plain"}]
    assert call_tool_ok(api, "workflow__t")["structured_content"] == {"a": "plain"}


def test_workflow_step_reads_a_header_of_an_earlier_step(api, upstream):
    upstream.default = lambda _: web.Response(status=201, headers={"Location": "/orders/991"})
    create_connector(api, upstream.url, parameters=build_object_schema(path=STRING))
    steps = [
        {"id": "a", "tool": "api__t"},
        {"id": "b", "tool": "api__t", "arguments": {"path": "{steps.a.headers.location}"}},
    ]
    output = {"url": "{steps.b.headers.Location}", "absent": "{steps.b.headers.Link}"}
    assert_created(api.post("/workflows", json={"name": "t", "steps": steps, "output": output}))
    result = call_tool_ok(api, "workflow__t")["structured_content"]
    assert result == {"url": "/orders/991", "absent": None}
    assert upstream.requests[-1].raw_path.endswith("?path=%2Forders%2F991")
    body = {"name": "unnamed", "steps": steps, "output": "{steps.a.headers}"}
    assert assert_rejected(api.post("/workflows", json=body))[0] == "output"


def test_mcp_client_receives_headers_as_the_last_block(api, upstream):
    upstream.default = lambda _: web.Response(status=201, headers={"Location": "/orders/991"})
    create_connector(api, upstream.url)
    assert_created(api.post("/toolsets", json={"name": "t", "tools": ["api__t"]}))
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "api__t"}}
    [block] = api.post("/toolsets/t/mcp", json=request).json()["result"]["content"]
    assert block["text"] == "Response headers:\nLocation: /orders/991"


def test_declared_list_replaces_the_default_and_repeated_fields_are_joined(api, upstream):
    headers = [("x-tag", "a"), ("X-Tag", "b"), ("Link", LINK)]
    upstream.default = lambda _: web.Response(headers=headers)
    create_connector(api, upstream.url, response_headers=["X-Tag"])
    create_connector(api, upstream.url, "none", response_headers=[])
    assert call_tool_ok(api)["response_headers"] == {"X-Tag": "a, b"}
    assert "response_headers" not in call_tool_ok(api, "api__none")


@pytest.mark.parametrize("names", [["Set-Cookie"], ["Link", "link"], ["two words"]])
def test_invalid_list_is_rejected(api, upstream, names):
    body = {"name": "t", "http_url": upstream.url, "response_headers": names}
    assert assert_rejected(api.post("/api_connectors", json=body))[0] == "response_headers"


def test_values_are_masked_and_the_page_number_is_not(api, upstream):
    upstream.default = lambda request: web.Response(
        headers={
            "Link": f'<{request.raw_path}&page=2>; rel="next"',
            "Location": f"/{request.headers['X-Token']}/{request.headers['Authorization']}",
        }
    )
    create_connector(
        api,
        upstream.url + "/accounts/{@account}/{@region}?owner={owner}",
        parameters=build_object_schema(page=INTEGER, owner=INTEGER),
        request={"headers": {"X-Token": "{@token}"}},
        auth={"type": "bearer", "token": "fake-stored-token"},
        call_variables=build_object_schema(
            account=INTEGER, token=SECRET, region=STRING | {"default": "west"}
        ),
    )
    alias = {
        "name": "t",
        "tool": "api__t",
        "arguments": {"owner": "{@owner}"},
        "call_variables": build_object_schema("owner", owner=INTEGER),
    }
    assert_created(api.post("/aliases", json=alias))
    variables = {"account": 2, "owner": 7, "token": "fake-token-0001"}
    assert call_tool_ok(api, "alias__t", variables=variables)["response_headers"] == {
        "Link": '</accounts/[secret]/[secret]?owner=[secret]&page=2>; rel="next"',
        "Location": "/[secret]/Bearer [secret]",
    }
