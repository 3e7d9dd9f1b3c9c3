"""`code_mode: true`: a model's own Python calls a toolset's tools."""

import json

import pytest
from aiohttp import web

from tests.harness.api import (
    STRING,
    VALUES,
    build_object_schema,
    build_orders_connector,
    create_connector,
    create_key_client,
    get_result_text,
)
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.mcp_calls import call_toolset_tool, create_record, list_toolset_tools
from tests.system.turns.common import post_turn

ROWS = [{"id": index, "title": "x" * 100} for index in range(60)]


@pytest.fixture(autouse=True)
def toolset(api, upstream):
    create_record(api, "api_connectors", **build_orders_connector(upstream.url))
    members = [{"name": "api__*", "as": "*"}, "alias__*", "script__*", "workflow__*"]
    create_record(api, "toolsets", name="all", tools=members, code_mode=True)


def run_code(api, code, variables=VALUES):
    return call_toolset_tool(api, "core__run_code", {"code": code}, variables)["result"]


def test_code_pages_and_returns_only_its_last_expression(api, upstream, wait_until):
    upstream.on("/rows", lambda _: web.json_response(ROWS, headers={"X-Total-Count": "60"}))
    create_connector(api, f"{upstream.url}/rows", "rows", max_result_chars=500)
    assert list(list_toolset_tools(api)) == ["core__search_tools", "core__run_code"]
    code = "r = await call_tool('rows', with_headers=True)\n[len(r['result']), r['headers']]"
    assert run_code(api, code)["structuredContent"] == [60, {"X-Total-Count": "60"}]
    for tool in "api__rows", "core__run_code":
        assert wait_until(lambda tool=tool: api.get(f"/audit?tool={tool}").json()["data"])


def test_printed_text_and_exceptions_reach_the_model(api):
    assert get_result_text(run_code(api, "print('a', 1)")) == "a 1\n"
    assert "Cut" in get_result_text(run_code(api, "for _ in range(99): print('a' * 9999)"))
    assert "KeyError on line 2: " in get_result_text(run_code(api, "d = {}\nd['k' + 'ey']"))
    assert "SyntaxError on line 1" in get_result_text(run_code(api, "1 +"))


def test_code_reaches_only_members_that_the_key_allows(stack, api, upstream):
    create_connector(api, upstream.url, "stock")
    create_connector(api, upstream.url, "outside")
    api.patch("/toolsets/all", json={"tools": ["api__orders", "api__stock"]}).raise_for_status()
    client = create_key_client(stack, api, policy={"tools": ["api__stock", "api__outside"]})
    for name in "api__orders", "api__outside", "core__run_code":
        result = run_code(client, f"await call_tool({name!r})")
        assert result["isError"] and "no such tool;" in get_result_text(result)
    assert upstream.requests == []
    assert not run_code(client, "await call_tool('api__stock')")["isError"]


def test_policy_denies_an_inner_call_by_its_real_name(api, upstream):
    create_record(api, "policies", name="deny", tools=["api__orders"], effect="deny")
    assert "policy deny denies" in get_result_text(run_code(api, "await call_tool('orders')"))
    assert upstream.requests == []


def test_policy_reads_a_variable_that_code_cannot(api, upstream):
    condition = 'variables.account_id != "A-10442"'
    create_record(api, "policies", name="p", tools=["api__orders"], effect="deny", when=condition)
    assert not run_code(api, "await call_tool('orders')")["isError"]


@pytest.mark.parametrize(
    "code",
    [
        "variables",
        "install",
        "arguments",
        "call_tool.__self__",
        "import os\nos.environ['PATH']",
        "open('file').read()",
        "await call_tool('orders', {}, variables={'account_id': 'other'})",
    ],
)
def test_sandbox_has_no_other_input(api, upstream, code):
    result = run_code(api, code)
    assert result["isError"] and "Error on line" in get_result_text(result)
    assert upstream.requests == []


def test_output_is_not_masked_so_a_guess_is_not_confirmed(api):
    guess = VALUES["customer_token"]
    assert get_result_text(run_code(api, repr(guess))) == guess
    assert guess in get_result_text(run_code(api, f"raise ValueError({guess!r})"))


def test_code_obtains_no_value_in_whole_or_in_pieces(api, upstream, start_model, leaks):
    names = "account_id", "customer_token", "tenant"
    values = {name: leaks.create_canary(name) for name in names}
    default, stored = "default-region-0001", leaks.create_canary("stored")

    def echo_values(request):
        body = {"path": request.raw_path, "auth": request.headers["Authorization"]}
        # The tenant is known to the API, and is not sent to it.
        body["tenant"] = values["tenant"]
        status = 400 if "fail" in request.raw_path else 200
        return web.json_response(body, status=status, headers={"Link": f"<{request.raw_path}>"})

    upstream.default = echo_values
    create_connector(
        api,
        upstream.url + "/{@region}",
        "shared",
        auth={"type": "bearer", "token": stored},
        call_variables=build_object_schema(region=STRING | {"default": default}),
    )
    reverse = "explode | reverse | implode"
    create_record(api, "aliases", name="jq", tool="api__orders", result_filter=f".path | {reverse}")
    create_record(
        api,
        "aliases",
        name="fixed",
        tool="api__orders",
        arguments={"status": "{@tenant}"},
        call_variables=build_object_schema("tenant", tenant=STRING),
    )
    source = "repr(await call_tool('api__orders'))[::-1]"
    create_record(api, "scripts", name="reverse", tools=["api__orders"], source=source)
    create_record(
        api,
        "scripts",
        name="own",
        source="variables['tenant']",
        call_variables=build_object_schema("tenant", tenant=STRING),
    )
    steps = [{"id": "a", "tool": "api__orders"}, {"id": "b", "tool": "script__reverse"}]
    create_record(api, "workflows", name="steps", steps=steps)
    tools = "orders shared alias__jq alias__fixed script__reverse script__own workflow__steps"
    code = f"""
seen = [await call_tool(name, with_headers=True) for name in {tools.split()!r}]
for arguments in ({{"status": "fail"}}, {{"status": 1}}):
    try:
        await call_tool("orders", arguments)
    except RuntimeError as error:
        seen.append(str(error))
"|".join(repr(seen))
"""
    model = start_model(build_tool_call_response("core__run_code", code=code), "Done.")
    response = post_turn(api, model, {"type": "toolset", "name": "all"}, values=values)

    assert response.status_code == 200, response.text
    assert model.get_tool_names() == ["core__search_tools", "core__run_code"]
    mcp_text = get_result_text(run_code(api, code, values))
    texts = [text.replace("|", "") for text in (*model.get_tool_results(), mcp_text)]
    assert texts[0] == texts[1] and "answered 400" in texts[0] and "]terces[" in texts[0]
    assert default not in texts[0]
    leaks.assert_no_leaks(also={"seen": json.dumps([texts, [text[::-1] for text in texts]])})


def test_nested_script_reads_only_the_variables_that_it_declares(api):
    create_record(api, "scripts", name="names", source="list(variables)")
    assert run_code(api, "await call_tool('script__names')")["structuredContent"] == []


def test_short_and_numeric_values_are_masked(api, upstream):
    upstream.default = lambda _: {"account": 7, "code": "eu", "total": 70}
    values = VALUES | {"number": 7, "region": "eu"}
    result = run_code(api, "await call_tool('orders')", values)["structuredContent"]
    assert result == {"account": "[secret]", "code": "[secret]", "total": 70}
