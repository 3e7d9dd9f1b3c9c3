"""`result_filter` and `max_result_chars`."""

import json

import pytest
from aiohttp import web

from tests.harness.api import (
    SECRET,
    assert_rejected,
    build_object_schema,
    call_tool_ok,
    create_connector,
    get_result_text,
)
from tests.harness.composite_tools import create_record
from tests.harness.mcp_calls import register_mcp_server
from tests.harness.mcp_scripted import build_text_result

ROWS = [{"id": index, "title": "x" * 100} for index in range(60)]


def test_alias_filter_receives_the_output_of_the_connector_filter(api, upstream):
    upstream.default = lambda _: web.json_response(ROWS, headers={"X-Total-Count": "60"})
    create_connector(api, upstream.url, result_filter="map(.id)")
    create_record(api, "aliases", name="t", tool="api__t", result_filter=".[:2]")
    assert call_tool_ok(api)["structured_content"] == list(range(60))
    result = call_tool_ok(api, "alias__t")
    assert (get_result_text(result), result["structured_content"]) == ("[0,1]", [0, 1])
    assert result["response_headers"] == {"X-Total-Count": "60"}


def test_filter_applies_to_json_text_of_an_mcp_tool(api, start_scripted_server):
    server = start_scripted_server()
    server.on["tools/call"] = lambda _: build_text_result(json.dumps(ROWS))
    register_mcp_server(api, server.url)
    create_record(api, "aliases", name="t", tool="mcp__crm__work", result_filter="length")
    assert call_tool_ok(api, "alias__t")["structured_content"] == 60


@pytest.mark.parametrize(("status", "body"), [(404, '{"message":"gone"}'), (200, "plain")])
def test_errors_and_other_text_are_not_filtered(api, upstream, status, body):
    upstream.default = lambda _: web.json_response(text=body, status=status)
    create_connector(api, upstream.url, result_filter=".items")
    assert get_result_text(call_tool_ok(api)).endswith(body)


@pytest.mark.parametrize("source", [".[", "env", 'include "a"; .', ".\0|x", ""])
def test_invalid_filter_is_rejected_at_registration(api, upstream, source):
    create_connector(api, upstream.url)
    for collection, fields in (
        ("api_connectors", {"http_url": upstream.url}),
        ("aliases", {"tool": "api__t"}),
    ):
        response = api.post(f"/{collection}", json={"name": "u", "result_filter": source} | fields)
        assert assert_rejected(response)[0] == "result_filter"


def test_filter_receives_masked_text_and_its_error_has_no_data(api, upstream, leaks):
    token = leaks.create_canary("token")
    fields = {
        "request": {"headers": {"X-Token": "{@token}"}},
        "call_variables": build_object_schema(token=SECRET),
    }
    create_connector(api, upstream.url, result_filter='.headers["x-token"] | split("")', **fields)
    create_connector(api, upstream.url, "failing", result_filter=".method + 1", **fields)
    assert call_tool_ok(api, variables={"token": token})["structured_content"] == list("[secret]")
    failed = call_tool_ok(api, "api__failing", variables={"token": token})
    assert failed["is_error"] and failed["structured_content"] is None
    assert get_result_text(failed) == (
        "api__failing ran, but its result_filter raised an error for this result."
    )
    leaks.assert_no_leaks()


def test_step_does_not_repeat_a_post_whose_filter_failed(api, upstream):
    create_connector(api, upstream.url, request={"method": "POST"}, result_filter="error")
    create_record(api, "workflows", name="t", steps=[{"id": "a", "tool": "api__t", "retries": 2}])
    assert call_tool_ok(api, "workflow__t")["is_error"]
    assert len(upstream.requests) == 1


def test_long_result_is_cut_except_for_a_script(api, upstream):
    upstream.default = lambda _: ROWS
    create_connector(api, upstream.url, max_result_chars=1000)
    create_record(
        api, "scripts", name="t", tools=["api__t"], source="len(await call_tool('api__t'))"
    )
    result = call_tool_ok(api)
    assert json.loads(get_result_text(result)) == result["structured_content"]
    assert result["structured_content"]["result"] == ROWS[:5]
    assert "55 of 60 items" in result["structured_content"]["truncated"]
    assert call_tool_ok(api, "script__t")["structured_content"] == 60


def test_long_text_is_cut(api, upstream):
    upstream.default = lambda _: "é" * 300_000
    create_connector(api, upstream.url, max_result_chars=500)
    notice = "\n[Cut: these are the first 500 of 300000 characters.]"
    assert get_result_text(call_tool_ok(api)) == "é" * 500 + notice
