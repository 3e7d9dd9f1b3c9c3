"""Plain values in error results, short secrets, and secrets that include a scheme."""

import json

import pytest
from aiohttp import web

from tests.harness.api import (
    SECRET,
    STRING,
    build_object_schema,
    call_tool_ok,
    create_connector,
    create_key_client,
    get_result_text,
)
from tests.harness.composite_tools import build_string_schema, create_record
from tests.harness.runs import submit_run, wait_for_run


def respond_not_found(request):
    return web.Response(status=404, text=f"Cannot GET {request.raw_path}")


@pytest.fixture
def account_connector(api, upstream):
    upstream.default = respond_not_found
    create_connector(
        api, upstream.url + "/accounts/{@account}", call_variables=build_string_schema("account")
    )
    create_connector(
        api, upstream.url + "/accounts/{id}", "by_id", parameters=build_string_schema("id")
    )


def register_compositions(api, variables):
    fields = {"call_variables": variables}
    target = {"tool": "api__by_id", "arguments": {"id": "{@account}"}}
    source = 'await call_tool("api__by_id", {"id": variables["account"]})'
    create_record(api, "aliases", name="t", **target, **fields)
    create_record(api, "workflows", name="t", steps=[{"id": "fetch", **target}], **fields)
    create_record(api, "scripts", name="t", source=source, tools=["api__by_id"], **fields)


def test_no_error_result_leaks_a_plain_value(stack, api, account_connector, leaks):
    register_compositions(api, build_string_schema("account"))
    variables = {"account": leaks.create_canary("acct é")}
    bound_client = create_key_client(stack, api, tool_variables=variables)
    for tool in ("api__t", "alias__t", "script__t", "workflow__t"):
        for result in (
            call_tool_ok(api, tool, variables=variables),
            call_tool_ok(bound_client, tool),
            wait_for_run(api, submit_run(api, tool, variables=variables))["result"],
        ):
            assert "Cannot GET /accounts/[secret]" in json.dumps(result), tool
    leaks.assert_no_leaks()


def test_default_value_is_masked(api, account_connector):
    register_compositions(api, build_object_schema(account=STRING | {"default": "acct-default"}))
    for tool in ("alias__t", "script__t", "workflow__t"):
        assert "/accounts/[secret]" in get_result_text(call_tool_ok(api, tool))
        assert "acct-default" not in json.dumps(wait_for_run(api, submit_run(api, tool)))


@pytest.mark.parametrize("account", ["1", "404", "text"])
def test_short_value_is_masked_only_in_errors(api, upstream, account_connector, account):
    expected = "api__t failed: the API answered 404.\nCannot GET /accounts/[secret]"
    assert get_result_text(call_tool_ok(api, variables={"account": account})) == expected
    upstream.default = lambda request: web.Response(text=request.raw_path)
    assert (
        get_result_text(call_tool_ok(api, variables={"account": account})) == f"/accounts/{account}"
    )


@pytest.mark.parametrize("secret", ["pin4711", "token fake-token-0001", "Bearer k3y9"])
@pytest.mark.parametrize("source", ["variable", "install", "auth"])
def test_echoed_token_is_masked_in_a_success(api, upstream, secret, source):
    upstream.default = lambda request: {"token": request.headers["X-Key"].split()[-1]}
    fields = {
        "variable": {
            "request": {"headers": {"X-Key": "{@key}"}},
            "call_variables": build_object_schema("key", key=SECRET),
        },
        "install": {
            "request": {"headers": {"X-Key": "{$key}"}},
            "install_values": {"key": {"type": "secret", "value": secret}},
        },
        "auth": {"auth": {"type": "api_key", "header": "X-Key", "value": secret}},
    }[source]
    create_connector(api, upstream.url, **fields)
    result = call_tool_ok(api, variables={"key": secret} if source == "variable" else None)
    assert result["structured_content"] == {"token": "[secret]"}


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_write_redirected_with_302_is_an_error(api, upstream, method):
    upstream.on("/orders", lambda _: web.Response(status=302, headers={"Location": "/portal"}))
    create_connector(api, upstream.url + "/orders", request={"method": method})
    result = call_tool_ok(api)
    assert result["is_error"] and f"{method} with 302" in get_result_text(result)
    assert len(upstream.requests) == 1
