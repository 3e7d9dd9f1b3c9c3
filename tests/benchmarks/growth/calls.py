"""Scenarios of tool calls: results, arguments, policies, approvals, budgets and credentials."""

import asyncio
import contextlib
import itertools
from functools import partial

import aiohttp
from cryptography.hazmat.primitives.asymmetric import ed25519

from tests.benchmarks.cases.end_users import CONNECTIONS, declare_issuer
from tests.benchmarks.growth.organization import (
    CLI,
    HEADERS,
    MCP,
    NATS,
    PYTHON,
    REST,
    VARIABLES,
)
from tests.benchmarks.growth.upstream import build_rows
from tests.harness.api import build_object_schema
from tests.harness.connections import connect_account, create_user_connector
from tests.harness.fakes.authorization_server import (
    CLIENT_ID,
    CLIENT_SECRET,
    FakeAuthorizationServer,
)
from tests.harness.upstream import Upstream

ALL_INTERFACES = REST, MCP, NATS, PYTHON, CLI


def prepare_result(org, row_count, interfaces=(REST,), path="rows", **fields):
    return org.build_calls(interfaces, org.create_connector(f"/{path}/{row_count}", **fields))


def prepare_arguments(org, row_count):
    return org.build_calls(ALL_INTERFACES, _create_sink(org), {"rows": build_rows(row_count)})


def prepare_policy_count(org, policy_count):
    conditions = (
        f"arguments.rows[0].total > {1000 + index} && variables.account_id != 'acct-{index}'"
        for index in range(policy_count)
    )
    _create_policies(org, conditions)
    return org.build_calls((REST, MCP, NATS), _create_sink(org), {"rows": build_rows(1)})


def prepare_policy_input(org, row_count):
    _create_policies(
        org, (f"arguments.rows.exists(r, r.total > {1000 + index})" for index in range(5))
    )
    return org.build_calls((REST, MCP), _create_sink(org), {"rows": build_rows(row_count)})


def prepare_untrusted_marks(org, call_count):
    _create_policies(org, ["true"], effect="mark_untrusted")
    _create_policies(org, ["conversation.untrusted"], name="read")
    serials = itertools.count()
    return _build_concurrent_calls(
        org,
        org.create_connector("/rows/2"),
        lambda: [{"Sidelane-Conversation": f"c{next(serials)}"} for _ in range(call_count)],
    )


def prepare_budgets(org, user_count):
    budget = {"calls_per_day": 50, "requests_per_minute": 1000}
    key = org.post_json("/keys", policy={"calls_per_day": 10**6, "per_end_user": budget})["key"]
    headers = [
        {"Authorization": f"Bearer {key}", "Sidelane-End-User": f"user-{index}"}
        for index in range(user_count)
    ]
    return _build_concurrent_calls(org, org.create_connector("/rows/2"), lambda: headers)


def prepare_token_exchange(org, user_count):
    server = _start_authorization_server(org)
    auth = {"type": "oauth2_token_exchange", "token_url": f"{server.url}/token"}
    auth |= {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
    org.post_json("/api_connectors", name="t", http_url=f"{server.url}/api", auth=auth)
    sign_token = declare_issuer(
        org.stack.bench, org, ed25519.Ed25519PrivateKey.generate(), "EdDSA", {}
    )
    tokens = map(sign_token, itertools.count())
    return _build_concurrent_calls(
        org,
        "api__t",
        lambda: [{"Authorization": f"Bearer {next(tokens)}"} for _ in range(user_count)],
        variables=None,
    )


def prepare_connections(org, user_count):
    create_user_connector(org.api, _start_authorization_server(org))
    headers = [{"Sidelane-End-User": f"user-{index}"} for index in range(user_count)]
    for index, end_user_header in enumerate(headers):
        org.api.headers.update(end_user_header)
        connect_account(org, org.api, f"account-{index}")
    del org.api.headers["Sidelane-End-User"]
    return _build_concurrent_calls(org, "api__t", lambda: headers) | {
        f"{PYTHON}, list": lambda: assert_length(org.client.connections.list(), user_count)
    }


def prepare_approval(org, row_count, interfaces=ALL_INTERFACES):
    tool, requester = _create_held_tool(org)
    arguments = {"rows": build_rows(row_count)}

    def hold_approve_and_run(interface):
        assert "approv" in str(requester.try_call(interface, tool, arguments))
        [pending] = org.get_json("/approvals", status="pending")["data"]
        approval = org.client.approvals.get(pending["id"])
        org.client.approvals.approve(approval["id"], approval["payload_hash"])
        requester.call_tool(interface, tool, arguments)

    return {interface: partial(hold_approve_and_run, interface) for interface in interfaces}


def prepare_approval_list(org, approval_count):
    tool, requester = _create_held_tool(org)
    for row in build_rows(approval_count):
        assert requester.try_call(REST, tool, {"rows": [row] * 10})
    return {
        PYTHON: lambda: assert_length(org.client.approvals.list(status="pending"), approval_count),
        CLI: partial(org.run_cli, "approvals", "list"),
    }


def prepare_background_result(org, row_count):
    tool = org.create_connector(f"/rows/{row_count}")

    def start_and_wait():
        run = org.client.runs.wait(org.client.start(tool, variables=VARIABLES).id, timeout=60)
        assert_length(run.result["structured_content"]["rows"], row_count)

    return {PYTHON: start_and_wait}


def assert_length(items, expected_length):
    assert (length := len(list(items))) == expected_length, (length, expected_length)


def _create_sink(org):
    """Create a connector that posts its argument `rows`."""
    row_schema = build_object_schema("id", id={"type": "string"}, total={"type": "number"})
    return org.create_connector(
        "/sink",
        parameters=build_object_schema(rows={"type": "array", "items": row_schema}),
        request={"method": "POST", "headers": HEADERS, "body": {"rows": "{rows}"}},
    )


def _create_policies(org, conditions, effect="deny", name="policy"):
    policies = (
        {"name": f"{name}{index}", "tools": ["api__*"], "when": condition, "effect": effect}
        for index, condition in enumerate(conditions)
    )
    org.apply_entries("policies", policies)


def _create_held_tool(org):
    _create_policies(org, ["true"], effect="require_approval")
    return _create_sink(org), org.create_key()


def _start_authorization_server(org):
    return FakeAuthorizationServer(org.exit_stack.enter_context(contextlib.closing(Upstream())))


def _build_concurrent_calls(org, tool, build_headers, variables=VARIABLES):
    """Return the operation that calls `tool` once for each item of `build_headers()`."""

    async def send_calls(session, pending_headers):
        for headers in pending_headers:
            url, body = f"{org.url}/tools/{tool}/call", {"tool_variables": variables}
            async with session.post(url, json=body, headers=headers) as response:
                assert (result := await response.json()).get("is_error") is False, result

    async def send_all_calls():
        pending_headers = iter(build_headers())
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {org.key}"}) as session:
            await asyncio.gather(
                *(send_calls(session, pending_headers) for _ in range(CONNECTIONS))
            )

    return {REST: lambda: asyncio.run(send_all_calls())}
