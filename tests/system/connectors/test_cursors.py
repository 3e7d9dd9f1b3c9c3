"""Paging through an API whose `Link` header contains a variable."""

import base64
import json
import re
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from aiohttp import web

from tests.harness.api import (
    SECRET,
    STRING,
    assert_rejected,
    build_object_schema,
    call_tool_ok,
    create_connector,
    create_key_client,
)
from tests.harness.mcp_calls import call_toolset_tool, create_record

VARIABLES = {"account": "acct-1001"}


def build_cursor(account):
    return base64.b64encode(json.dumps({"account": account, "after": 30}).encode()).decode()


def get_query(request):
    return parse_qs(urlsplit(request.raw_path).query)


def get_link_cursor(result):
    return re.search(r"cursor=([^&>]+)", result["response_headers"]["Link"])[1]


@pytest.fixture(autouse=True)
def connectors(api, upstream):
    def respond_with_cursor(request):
        path = urlsplit(request.raw_path).path
        cursor = build_cursor(path.split("/")[2])
        link = f'<{path}?cursor={quote(cursor, safe="")}&page=2>; rel="next"'
        return web.json_response([1], headers={"Link": link, "X-Next-Cursor": cursor})

    upstream.default = respond_with_cursor
    for name in "t", "other":
        create_connector(
            api,
            upstream.url + "/accounts/{@account}/orders",
            name,
            parameters=build_object_schema(cursor=STRING, search=STRING, page={"type": "integer"}),
            call_variables=build_object_schema("account", account=STRING),
            response_headers=["Link", "X-Next-Cursor"],
        )


def test_cursor_that_contains_a_variable_is_usable_and_hidden(api, upstream, leaks):
    variables = {"account": leaks.create_canary("account"), "unused": 1}
    result = call_tool_ok(api, variables=variables)
    token, headers = get_link_cursor(result), result["response_headers"]
    assert headers["Link"] == f'</accounts/[secret]/orders?cursor={token}&page=2>; rel="next"'
    for cursor in token, headers["X-Next-Cursor"]:
        body = {"arguments": {"cursor": cursor, "page": 2}, "tool_variables": variables}
        assert api.post("/tools/api__t/call", json=body).json()["is_error"] is False
        [sent_cursor] = get_query(upstream.requests[-1])["cursor"]
        assert json.loads(base64.b64decode(sent_cursor))["after"] == 30
    leaks.assert_no_leaks(also={"the result": json.dumps(result)})


def test_token_is_valid_only_for_its_tool_argument_key_and_variables(stack, api, upstream):
    token = get_link_cursor(call_tool_ok(api, variables=VARIABLES))
    for client, tool, arguments, variables in [
        (api, "api__other", {"cursor": token}, VARIABLES),
        (api, "api__t", {"search": token}, VARIABLES),
        (api, "api__t", {"cursor": token}, {"account": "acct-1002"}),
        (api, "api__t", {"cursor": token[:-8]}, VARIABLES),
        (api, "api__t", {"cursor": token + "é"}, VARIABLES),
        (create_key_client(stack, api), "api__t", {"cursor": token}, VARIABLES),
    ]:
        body = {"arguments": arguments, "tool_variables": variables}
        response = client.post(f"/tools/{tool}/call", json=body)
        assert assert_rejected(response)[0] == f"arguments.{next(iter(arguments))}"
    assert len(upstream.requests) == 1


def test_cursor_without_a_variable_is_unchanged_and_one_with_a_secret_is_masked(api, upstream):
    create_connector(
        api,
        upstream.url,
        "signed",
        request={"headers": {"X-Token": "{@token}"}},
        call_variables=build_object_schema(token=SECRET),
    )
    variables = VARIABLES | {"token": "fake-token-0001"}
    for cursor, expected in ("abc", "abc"), ("acct-1001:fake-token-0001", "[secret]:[secret]"):
        upstream.default = lambda _, c=cursor: web.Response(headers={"Link": f"</?cursor={c}>"})
        assert get_link_cursor(call_tool_ok(api, variables=variables)) == expected


def test_code_pages_through_an_alias(api, upstream):
    create_record(api, "aliases", name="orders", tool="api__t")
    create_record(api, "toolsets", name="all", tools=["alias__orders"], code_mode=True)
    code = """
first = await call_tool("alias__orders", with_headers=True)
await call_tool("alias__orders", {"cursor": first["headers"]["X-Next-Cursor"]})
"""
    result = call_toolset_tool(api, "core__run_code", {"code": code}, VARIABLES)["result"]
    assert result["structuredContent"] == [1]
    assert get_query(upstream.requests[-1]) == {"cursor": [build_cursor("acct-1001")]}
