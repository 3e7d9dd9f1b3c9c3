import asyncio
import copy
import inspect
import json
import pickle
import pprint
import traceback
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

import sidelane
from sidelane import AsyncClient, Client
from sidelane_cli.local.ports import find_free_port
from tests.harness.api import VALUES, build_orders_connector, create_connector

URL = "https://api.example.com"


async def resolve_result(result):
    """Resolve `result` from either client: await it, or collect its items."""
    if inspect.isasyncgen(result):
        return [item async for item in result]
    if inspect.isgenerator(result):
        return list(result)
    return await result if inspect.isawaitable(result) else result


@pytest.fixture(params=[Client, AsyncClient])
async def any_client(request, stack, api):
    client = request.param(stack.url, api.key)
    yield client
    await resolve_result(client.close() if request.param is Client else client.aclose())


async def test_a_collection_from_creation_to_deletion(any_client):
    connectors = any_client.collection("api_connectors")
    created = await resolve_result(connectors.create({"name": "t", "http_url": URL}))
    assert (
        await resolve_result(connectors.get(created.id)) == created and created["http_url"] == URL
    )
    assert (
        await resolve_result(connectors.update("t", {"description": "d"}, if_version=1))
    ).version == 2
    with pytest.raises(sidelane.Conflict):
        await resolve_result(connectors.delete("t", if_version=1))
    assert [entry.version for entry in await resolve_result(connectors.versions("t"))] == [2, 1]
    await resolve_result(connectors.delete("t"))
    with pytest.raises(sidelane.NotFound):
        await resolve_result(connectors.get("t"))


async def test_list_follows_pagination(any_client):
    names = [f"set{number:04}" for number in range(1003)]
    await resolve_result(
        any_client.apply({"collection": "toolsets", "body": {"name": n}} for n in names)
    )
    toolsets = any_client.collection("toolsets")
    assert sorted(entry.name for entry in await resolve_result(toolsets.list())) == names
    assert len(await resolve_result(toolsets.list(limit=1001))) == 1001


async def test_call_is_recorded_in_trace_audit_and_usage(any_client, api, upstream):
    api.post("/api_connectors", json=build_orders_connector(upstream.url))
    (tool,) = await resolve_result(any_client.tools.list())
    assert tool.required_tool_variables == ["account_id", "customer_token"]
    result = await resolve_result(any_client.call(tool.name, {"status": "open"}, variables=VALUES))
    assert result.structured_content["raw_path"] == "/v1/accounts/A-10442/orders?status=open"
    assert json.loads(result.text) == result.structured_content and not result.is_error
    trace = await resolve_result(any_client.trace(result.trace_id))
    assert trace.tool_calls[0]["tool_variables"] == list(VALUES)
    hour_ago = datetime.now(UTC) - timedelta(hours=1)
    (entry,) = await resolve_result(any_client.audit(tool=tool.name, since=hour_ago))
    assert entry.trace_id == result.trace_id
    assert (await resolve_result(any_client.usage(tool=tool.name))).totals["calls"] == 1


async def test_a_background_run_is_waited_for_repeated_and_cancelled(any_client, api, upstream):
    upstream.on("/slow", lambda request: asyncio.sleep(60))
    create_connector(api, upstream.url)
    create_connector(api, f"{upstream.url}/slow", "slow")
    run = await resolve_result(any_client.start("api__t", idempotency_key="order-1"))
    assert (await resolve_result(any_client.runs.wait(run.id))).status == "completed"
    assert (
        await resolve_result(any_client.start("api__t", idempotency_key="order-1"))
    ).id == run.id
    slow = await resolve_result(any_client.start("api__slow"))
    with pytest.raises(sidelane.StillRunning):
        await resolve_result(any_client.runs.wait(slow.id, timeout=0.1))
    await resolve_result(any_client.runs.cancel(slow.id))
    assert (await resolve_result(any_client.runs.wait(slow.id))).status == "cancelled"
    assert [
        entry.id for entry in await resolve_result(any_client.runs.list(status="completed"))
    ] == [run.id]


async def test_both_clients_receive_only_their_organisations_events(stack, client, api, upstream):
    async with AsyncClient(stack.url, api.key) as other, other.events() as async_events:
        with client.events() as sync_events:
            create_connector(stack.create_organization_client(), URL, "theirs")
            create_connector(api, upstream.url, "ours")
            event = next(
                entry for entry in sync_events if entry.get("collection") == "api_connectors"
            )
        while await anext(async_events) != event:
            pass
    assert event["name"] == "ours" and event in list(client.audit())


def test_a_stream_needs_the_scope_read_and_ends_when_its_key_is_revoked(stack, client):
    caller, reader = client.keys.create({}), client.keys.create({"scopes": ["read"]})
    with pytest.raises(sidelane.Forbidden), Client(stack.url, caller.key).events():
        pass
    with Client(stack.url, reader.key).events() as events:
        client.keys.delete(reader.id)
        client.keys.create({"name": "later"})
        assert "later" not in [entry.get("name") for entry in events]


def test_each_rejection_raises_its_exception_type(stack, client, api):
    api.post("/api_connectors", json=build_orders_connector(URL))
    with pytest.raises(sidelane.InvalidRequest) as invalid:
        client.call("api__orders", variables={"account_id": "A-1"})
    error = pickle.loads(pickle.dumps(invalid.value))
    assert (error.status, error.code) == (422, "variable_missing")
    assert error.problems[0].field == "tool_variables.customer_token"
    assert client.trace(error.trace_id).refusals
    with pytest.raises(sidelane.Unauthenticated):
        Client(stack.url, "unknown").status()
    limited = Client(stack.url, client.keys.create({"policy": {"requests_per_minute": 1}}).key)
    with pytest.raises(sidelane.Forbidden):
        limited.usage()
    with pytest.raises(sidelane.RateLimited) as rate_limited:
        limited.status()
    assert rate_limited.value.retry_after > 0


def test_no_repr_and_no_error_shows_a_key_or_a_value(stack, client, api, upstream, leaks):
    value, key = leaks.create_canary(), leaks.watch_value(api.key)
    upstream.on(
        "/proxy/status", lambda request: web.Response(status=502, text=str(request.headers))
    )
    upstream.on("/drop/tools/t/call", lambda request: request.raw.transport.close())
    api.post("/api_connectors", json=build_orders_connector(upstream.url))
    variables = {"account_id": value, "customer_token": value[::-1]}
    created = client.keys.create({"tool_variables": variables})
    leaks.watch_value(created.key)
    result = client.call("api__orders", variables=variables)
    assert value in result.text and copy.deepcopy(result) == result
    outputs = [f"{x} {x!r} {pprint.pformat(x)}" for x in (client, vars(client), created, result)]
    closed_url = f"http://127.0.0.1:{find_free_port()}"
    failures = {
        lambda: Client(closed_url, key).call("t", variables=variables): sidelane.Unreachable,
        lambda: Client(f"{upstream.url}/drop", key).call("t"): sidelane.OutcomeUnknown,
        lambda: Client(f"{upstream.url}/proxy", key).status(): sidelane.OutcomeUnknown,
        lambda: Client(upstream.url, key).status(): sidelane.ApiError,
        lambda: Client(stack.url, f"{key}\nx"): sidelane.UsageError,
        lambda: Client(key, stack.url): sidelane.UsageError,
        lambda: client.call("t", variables={"a": value.encode()}): sidelane.UsageError,
        lambda: client.call("api__orders", variables={"a": [value]}): sidelane.InvalidRequest,
    }
    for attempt, error_type in failures.items():
        with pytest.raises(error_type) as failure:
            attempt()
        error = failure.value
        outputs += [*traceback.format_exception(error), repr(error), repr(vars(error))]
    leaks.assert_no_leaks(also={"the client": outputs})


@pytest.mark.parametrize("name", ["", "..", "t/versions"])
def test_a_name_cannot_lead_to_another_route(client, name):
    with pytest.raises(sidelane.UsageError):
        client.collection("api_connectors").delete(name)


def test_url_characters_in_a_name_are_escaped(client):
    client.keys.create({"name": "ci ?#%41 é"})
    assert client.keys.get("ci ?#%41 é").name == "ci ?#%41 é"


def test_settings_come_from_the_environment_and_no_proxy_sees_a_local_key(
    stack, api, upstream, monkeypatch
):
    monkeypatch.setenv("SIDELANE_URL", f"{stack.url}/v1/")
    monkeypatch.setenv("SIDELANE_KEY", f"{api.key}\n")
    monkeypatch.setenv("http_proxy", upstream.url)
    monkeypatch.setenv("no_proxy", "")
    assert Client().status().organization == api.organization["name"]
    assert not upstream.requests
    with pytest.raises(sidelane.UsageError):
        Client(key="")
