"""Variables that are missing, invalid or over the limits."""

import asyncio

import aiohttp
import pytest

from tests.harness import wait_until_async
from tests.harness.api import (
    SECRET,
    STRING,
    assert_created,
    assert_rejected,
    build_object_schema,
    build_orders_connector,
    call_tool_ok,
    create_connector,
    post_call,
)


def test_a_missing_value_is_named_with_its_tool(api, upstream):
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    response = post_call(api, "api__orders", variables={"account_id": "A-1"})
    assert assert_rejected(response) == (
        "tool_variables.customer_token",
        "api__orders requires customer_token.",
    )
    assert upstream.requests == []
    assert api.get("/usage").json()["data"] == []


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (STRING, 90210),
        ({"type": "integer"}, "90210"),
        ({"type": "integer"}, 90210.5),
        ({"type": "integer"}, True),
        ({"type": "boolean"}, 1),
        ({"type": "string", "enum": ["eu"]}, "90210"),
        (STRING, "{90210"),
        (STRING, "90210}"),
        (STRING, "902\r\n10"),
        (STRING, "90210" * 820),
        (SECRET, "fake-90210-0001\n"),
        (SECRET, "fake-90210-0001 "),
        (SECRET, " fake-90210-0001"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_invalid_value_is_rejected_and_not_quoted(api, upstream, declared, value):
    request = {"headers": {"X-V": "{@v}"}}
    create_connector(
        api, upstream.url, request=request, call_variables=build_object_schema(v=declared)
    )
    field, message = assert_rejected(post_call(api, variables={"v": value}))
    assert field == "tool_variables.v"
    assert "api__t" in message and "902" not in message
    assert upstream.requests == []


def test_header_argument_rejects_newlines_and_accepts_braces(api, upstream):
    create_connector(
        api,
        upstream.url,
        parameters=build_object_schema(a=STRING),
        request={"headers": {"X-A": "{a}"}},
    )
    assert assert_rejected(post_call(api, arguments={"a": "x\r\nX-B: y"}))[0] == "arguments.a"
    call_tool_ok(api, arguments={"a": "{x}"})
    assert [request.headers["X-A"] for request in upstream.requests] == ["{x}"]


@pytest.mark.parametrize(
    "variables",
    [
        {"a": {"b": 1}},
        {"a": [1]},
        {"a": None},
        ["a"],
        "a=1",
        {f"v{n}": n for n in range(65)},
        {f"v{n}": "x" * 8000 for n in range(9)},
        {"a": "x" * 8193},
    ],
    ids=lambda value: repr(value)[:30],
)
def test_invalid_variables_are_rejected_before_tool_lookup(api, variables):
    assert (
        assert_rejected(post_call(api, "api__nowhere", variables=variables))[0] == "tool_variables"
    )


def test_a_secret_may_be_longer_and_an_undeclared_value_is_ignored(api, upstream):
    request = {"headers": {"X-V": "{@v}"}}
    create_connector(
        api, upstream.url, request=request, call_variables=build_object_schema(v=SECRET)
    )

    result = call_tool_ok(api, variables={"v": "s" * 8192, "other": "{" * 5000, "flag": True})

    assert upstream.requests[0].headers["X-V"] == "s" * 8192
    trace = api.get(f"/traces/{result['trace_id']}").json()
    assert trace["interpretation"]["tool_variables_ignored"] == ["flag", "other"]
    assert trace["tool_calls"][0]["tool_variables"] == ["v"]


async def test_values_are_isolated_across_1000_concurrent_calls(stack, api, upstream):
    all_requests_arrived = asyncio.Event()

    async def respond_after_barrier(request):
        if len(upstream.requests) == 1000:
            all_requests_arrived.set()
        await all_requests_arrived.wait()
        return {"path": request.path}

    upstream.default = respond_after_barrier
    assert_created(
        api.post("/api_connectors", json=build_orders_connector(upstream.url, timeout_seconds=120))
    )

    async def call_orders(session, number):
        values = {"account_id": f"A-{number}", "customer_token": f"fake-token-{number:04}"}
        async with session.post(
            "/tools/api__orders/call", json={"tool_variables": values}
        ) as response:
            return (await response.json())["structured_content"]["path"]

    connections = aiohttp.TCPConnector(limit=0)
    headers = {"x-api-key": api.key}
    async with aiohttp.ClientSession(stack.url, headers=headers, connector=connections) as session:
        paths = await asyncio.gather(*(call_orders(session, number) for number in range(1000)))

    assert paths == [f"/v1/accounts/A-{number}/orders" for number in range(1000)]
    assert {
        (received.path, received.headers["Authorization"]) for received in upstream.requests
    } == {(path, f"Bearer fake-token-{number:04}") for number, path in enumerate(paths)}
    await wait_until_async(lambda: api.get("/usage").json()["totals"]["calls"] == 1000)
