import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.api import assert_rejected, call_tool_ok, get_result_text, post_call
from tests.harness.composite_tools import (
    build_string_schema,
    create_authenticated_orders_connector,
    create_record,
)


def run_script(api, source, arguments=None, variables=None, **fields):
    create_record(api, "scripts", name="s", source=source, **fields)
    return call_tool_ok(api, "script__s", arguments, variables)


def test_script_reads_only_arguments_variables_and_install_values(api):
    result = run_script(
        api,
        "\ufeffprint('dropped')\r\n[arguments, variables, install]\r\n",
        {"a": "1"},
        {"region": "eu", "other": "x"},
        parameters=build_string_schema("a"),
        call_variables=build_string_schema("region"),
        install_values={"n": {"type": "integer", "value": 7}},
    )
    assert result["structured_content"] == [{"a": "1"}, {"region": "eu"}, {"n": 7}]


@pytest.mark.parametrize(
    ("source", "line"), [("x = 1\ny = = 2", 2), ("  x = 1", 1), ("x = 1\ndef f():\n  yield 1", 3)]
)
def test_syntax_error_is_rejected_with_its_line_number(api, source, line):
    field, message = assert_rejected(api.post("/scripts", json={"name": "s", "source": source}))
    assert field == "source" and f"line {line}:" in message


@pytest.mark.parametrize(
    ("source", "expected_text"),
    [
        ("x = []\nwhile True: x.append('a' * 10**6 + str(len(x)))", "out of memory"),
        ("x = [1]\nfor _ in range(80): x = [x, x]\nx", "larger than"),
        ("x = []\nfor _ in range(5000): x = [x]\nx", "levels deep"),
        ("def f(): return f()\nf()", "RecursionError"),
        ("[float('inf')]", "out of range"),
        ("class A: pass\nA()", "not JSON"),
        ("open('data.txt').read()", "Error on line 1"),
        ("import os\nos.environ['HOME']", "Error on line 2"),
        ("import socket", "ModuleNotFoundError"),
        ("await call_tool('api__orders', {})", "only the tools that the script lists"),
    ],
)
def test_script_that_violates_a_sandbox_limit_returns_a_tool_error(api, source, expected_text):
    result = run_script(api, source)
    assert result["is_error"] and expected_text in get_result_text(result)


def test_infinite_loop_times_out_and_does_not_block_other_calls(api):
    create_record(api, "scripts", name="loop", source="while True: pass", timeout_seconds=2)
    create_record(api, "scripts", name="sum", source="1 + 1")
    with ThreadPoolExecutor() as threads:
        loop = threads.submit(call_tool_ok, api, "script__loop")
        results = []
        while not loop.done():
            results.append(call_tool_ok(api, "script__sum")["structured_content"])
    assert "It timed out." in get_result_text(loop.result())
    assert len(results) > 2 and set(results) == {2}


@pytest.mark.parametrize(
    ("source", "expected_text"),
    [
        ("int(account[::-1])", "ValueError on line 2."),
        ("assert account.lower() == ''", "AssertionError on line 2."),
        ("raise ValueError(account[2:])", "ValueError on line 2."),
        ("é = 1; raise ValueError(\r\n  'No such ' 'order')", "on line 2: No such order"),
        ("if account: raise KeyError(f'No {account[2:]} here')", "on line 2: No ... here"),
        (
            "await call_tool('script__t', {account: 1})",
            "2: The arguments are invalid for script__t.",
        ),
        ("await call_tool('script__t', {'n': account})", "script__t failed. ValueError on line 1."),
    ],
)
def test_error_omits_computed_messages(api, source, expected_text):
    strict_schema = build_string_schema("n", required=False) | {"additionalProperties": False}
    create_record(api, "scripts", name="t", source="int(arguments['n'])", parameters=strict_schema)
    source = f"account = variables['account']\n{source}"
    fields = {"call_variables": build_string_schema("account"), "tools": ["script__t"]}
    assert get_result_text(run_script(api, source, {}, {"account": "A-104"}, **fields)).endswith(
        expected_text
    )


def test_error_confirms_no_guess_and_is_unredacted_without_variables(api):
    declared = build_string_schema("account", required=False)
    create_record(api, "scripts", name="s", source="int(arguments['n'])", call_variables=declared)
    guesses = [call_tool_ok(api, "script__s", {"n": n}, {"account": "A-1"}) for n in ("A-1", "A-2")]
    assert {get_result_text(result) for result in guesses} == {
        "script__s failed. ValueError on line 1."
    }
    assert "'A-2'" in get_result_text(call_tool_ok(api, "script__s", {"n": "A-2"}))


def test_a_secret_reaches_the_connector_and_the_script_cannot_read_it(api, upstream):
    create_authenticated_orders_connector(api, upstream)
    source = "echo = await call_tool('api__orders')\n[variables, list(echo['headers']['x-token'])]"
    result = run_script(api, source, {}, {"token": "a-long-secret"}, tools=["api__orders"])
    assert upstream.requests[0].headers["x-token"] == "a-long-secret"
    assert result["structured_content"] == [{}, list("[secret]")]
    assert "api__orders requires token." in get_result_text(call_tool_ok(api, "script__s"))


def test_a_script_never_reads_a_name_that_is_secret_elsewhere(api, upstream):
    token_fields = {
        "source": "list(variables['token'])",
        "call_variables": build_string_schema("token"),
    }
    create_record(api, "scripts", name="earlier", **token_fields)
    create_authenticated_orders_connector(api, upstream)
    assert (
        assert_rejected(api.post("/scripts", json={"name": "later"} | token_fields))[0]
        == "call_variables"
    )
    assert post_call(api, "script__earlier", {}, {"token": "a-long-secret"}).status_code == 409


def test_script_can_catch_a_failure_and_call_tools_concurrently(api, upstream):
    create_record(api, "scripts", name="half", source="10 // arguments['n']")
    source = """
import asyncio
async def half(n):
    try:
        return await call_tool('script__half', {'n': n})
    except RuntimeError:
        return 'failed'
await asyncio.gather(half(5), half(0))
"""
    assert run_script(api, source, tools=["script__half"])["structured_content"] == [2, "failed"]
    assert "cycle" in assert_rejected(api.patch("/scripts/half", json={"tools": ["script__s"]}))[1]


async def test_nested_scripts_beyond_the_pool_capacity_all_finish(api, stack):
    create_record(api, "scripts", name="s0", source="import asyncio\nawait asyncio.sleep(0.1)\n0")
    for n in 1, 2:
        dependency = f"script__s{n - 1}"
        create_record(
            api,
            "scripts",
            name=f"s{n}",
            source=f"1 + await call_tool('{dependency}')",
            tools=[dependency],
        )
    async with stack.create_async_client(api.key) as client:
        responses = await asyncio.gather(
            *(client.post("/tools/script__s2/call") for _ in range(70))
        )
    assert [response.json().get("structured_content") for response in responses] == [2] * 70


def test_a_script_reaches_a_tool_of_every_service(api, start_model, start_scripted_server):
    create_record(api, "agents", name="a", model=start_model("hello").name)
    create_record(api, "mcp_servers", name="m", url=start_scripted_server().url)
    api.post("/mcp_servers/m/refresh").raise_for_status()
    steps = [{"id": "ask", "tool": "agent__a", "arguments": {"input": "?"}}]
    create_record(api, "workflows", name="w", steps=steps)
    tools = ["agent__a", "mcp__m__work", "workflow__w"]
    source = f"[await call_tool(t, {{'input': '?'}}) for t in {tools}]"
    assert run_script(api, source, tools=tools)["structured_content"] == [
        "hello",
        "work",
        {"ask": "hello"},
    ]


@pytest.mark.parametrize("tool", ["alias__a", "workflow__w", "workflow__over_alias"])
def test_error_does_not_quote_a_variable_passed_as_an_argument(api, tool):
    create_record(api, "scripts", name="s", source="{}[arguments['customer']]")
    declared, fixed = (
        build_string_schema("id"),
        {"tool": "script__s", "arguments": {"customer": "{@id}"}},
    )
    create_record(api, "aliases", name="a", call_variables=declared, **fixed)
    create_record(api, "workflows", name="w", call_variables=declared, steps=[{"id": "s"} | fixed])
    create_record(api, "workflows", name="over_alias", steps=[{"id": "s", "tool": "alias__a"}])
    error_text = get_result_text(call_tool_ok(api, tool, {}, {"id": "A-104"}))
    assert error_text.endswith("script__s failed. KeyError on line 1.")


@pytest.mark.parametrize("ending", ["", "\n'sent'"])
def test_unawaited_call_fails_the_script(api, upstream, ending):
    create_authenticated_orders_connector(api, upstream)
    upstream.on("/orders", lambda _: asyncio.sleep(60))
    source = "call_tool('api__orders')" + ending
    result = run_script(api, source, {}, {"token": "a-long-secret"}, tools=["api__orders"])
    assert result["is_error"] and "without awaiting" in get_result_text(result)


def test_script_continues_after_a_gathered_call_fails(api, upstream):
    create_authenticated_orders_connector(api, upstream)
    upstream.on("/orders", lambda _: asyncio.sleep(60))
    gather = "asyncio.gather(call_tool('api__orders'), call_tool('api__orders', {'status': 1}))"
    source = f"import asyncio\ntry:\n    await {gather}\nexcept RuntimeError:\n    pass\n'done'"
    result = run_script(api, source, {}, {"token": "a-long-secret"}, tools=["api__orders"])
    assert get_result_text(result) == "done"
