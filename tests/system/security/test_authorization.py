"""Without an authorised key, no route, MCP tool or public subject returns or changes data."""

import json
from pathlib import Path

import nats
import pytest

from sidelane_contracts.nats_ingress import STATUS_HEADER, TOOL_CALL_INGRESS_SUBJECT
from tests.harness.api import create_key_client
from tests.harness.mcp_calls import VARIABLES_META_KEY
from tests.harness.seeded_stack import PRIVATE, TOOLS, VALUES
from tests.system.nats_ingress.test_ingress import build_cloud_event

DOCUMENT = json.loads((Path(__file__).parents[3] / "proto" / "openapi.json").read_text())
PUBLIC = {
    *(("GET", path) for path in ("/healthz", "/readyz", "/.well-known/oauth-protected-resource")),
    *(("GET", f"/auth/oidc{step}") for step in ("", "/start", "/callback")),
    *((method, "/auth/session") for method in ("POST", "DELETE")),
}
ROUTES = sorted(
    {(m.upper(), p) for p, methods in DOCUMENT["paths"].items() for m in methods} - PUBLIC
)
SCOPES = {"call", "read", "manage"}
# A route that is in none of these needs `manage`, so a new one cannot be open by mistake.
ANY_KEY_PATHS = ("/status", "/collections", "/auth/session", "/auth/links")
OWNER_PATHS = (
    "/runs",
    "/traces/",
    "/responses/",
    "/workflows/{ref}/runs",
    "/eval_suites/{ref}/runs",
)
READ_SCOPE_PATHS = ("/audit", "/traces", "/usage", "/events")
CALL_SCOPE_PATHS = (
    "/tools/",
    "/responses",
    "/messages",
    "/api/v2",
    "/forms",
    "/chat",
    "/toolsets/{name}/mcp",
)
TURN = {"model": "t", "tools": [{"type": "tool", "name": "api__t"}], "tool_variables": VALUES}
BODIES = {
    "/responses": TURN | {"input": "Go."},
    "/responses/compact": TURN | {"input": "Go."},
    "/messages": TURN | {"messages": [{"role": "user", "content": "Go."}], "max_tokens": 9},
    "/messages/count_tokens": TURN | {"messages": [{"role": "user", "content": "Go."}]},
    "/chat/completions": TURN | {"messages": [{"role": "user", "content": "Go."}]},
    "/policies/test": {"tool": "api__t"},
    "/mcp_servers/{ref}/changes/accept": {"digest": "0"},
    "/approvals/{approval_id}/approve": {"payload_hash": "0"},
    "/connections": {"oauth_client": "t"},
    "/connections/confirm": {"ticket": "t"},
    "/tools/{name}/call": {"tool_variables": VALUES},
    "/chat/launch": {"form": "t", "expectedPayloadHash": "0", "formFingerprint": "0"},
    "/forms/mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
    "/toolsets/{name}/mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
}


@pytest.fixture(scope="module")
def clients_by_missing_scope(seeded_stack):
    """For each scope, a client in the owner's organisation that has only the other two."""
    admin = seeded_stack.stack.create_client()
    return {
        s: create_key_client(seeded_stack.stack, admin, scopes=list(SCOPES - {s})) for s in SCOPES
    }


@pytest.fixture(scope="module")
def call_scope_client(seeded_stack):
    return create_key_client(
        seeded_stack.stack, seeded_stack.stack.create_client(), scopes=["call"]
    )


@pytest.fixture(scope="module")
def all_but_approve_client(seeded_stack):
    stack = seeded_stack.stack
    return create_key_client(stack, stack.create_client(), scopes=list(SCOPES))


@pytest.fixture(scope="module")
def other_org_client(seeded_stack):
    return seeded_stack.stack.create_organization_client()


@pytest.fixture(scope="module")
def unauthenticated_clients(seeded_stack):
    return [
        seeded_stack.stack.create_client(headers={}),
        seeded_stack.stack.create_client("sl_unknown"),
    ]


@pytest.fixture(autouse=True)
def unchanged_state(seeded_stack, clients_by_missing_scope, call_scope_client, other_org_client):
    def snapshot_state():
        db, org_filter = (
            seeded_stack.stack.db,
            {"org": {"$ne": other_org_client.organization["name"]}},
        )
        names = "records", "runs", "schedules", "responses", "jobs", "stored_jobs", "uploads"
        calls = sum("X-Token" in request.headers for request in seeded_stack.mock.requests)
        return calls, {name: list(db[name].find(org_filter, sort=[("_id", 1)])) for name in names}

    before = snapshot_state()
    yield
    assert snapshot_state() == before


def send_request(seeded_stack, client, method, path):
    body = None if method in ("GET", "DELETE") else BODIES.get(path, {})
    return client.request(method, path.format(**seeded_stack.get_path_values(path)), json=body)


def has_no_private_data(seeded_stack, reply):
    ids = [id_ for id_ in seeded_stack.ids.values() if isinstance(id_, str)]
    return not any(text in reply.text for text in (PRIVATE, *ids))


def test_every_route_needs_a_key(seeded_stack, unauthenticated_clients):
    statuses = {
        (*r, send_request(seeded_stack, c, *r).status_code)
        for r in ROUTES
        for c in unauthenticated_clients
    }
    assert statuses == {(*route, 401) for route in ROUTES}


def test_every_route_needs_its_scope(
    seeded_stack, clients_by_missing_scope, call_scope_client, all_but_approve_client
):
    failures = []
    for method, path in ROUTES:
        if path.startswith(OWNER_PATHS) and method == "POST" and path.endswith("/runs"):
            client, allowed = clients_by_missing_scope["call"], {403}
        elif path.startswith(OWNER_PATHS) and path != "/responses/compact":
            client, allowed = call_scope_client, {200, 403} if path.endswith("/runs") else {404}
        elif path == "/tools":
            assert clients_by_missing_scope["call"].get(path).json()["data"] == []
            continue
        elif path.startswith("/connections"):
            scope = {"GET": "read", "POST": "call", "DELETE": "manage"}[method]
            client, allowed = clients_by_missing_scope[scope], {403}
        elif path.startswith("/approvals"):
            client, allowed = all_but_approve_client, {403}
        elif (method, path) == ("GET", "/models/{ref}"):
            client, allowed = call_scope_client, {200, 404}
        elif path in ANY_KEY_PATHS or (method, path) == ("GET", "/models"):
            client, allowed = call_scope_client, {200, 201}
        else:
            scope = (
                "read"
                if path in READ_SCOPE_PATHS
                else "call"
                if path.startswith(CALL_SCOPE_PATHS)
                else "manage"
            )
            client, allowed = clients_by_missing_scope[scope], {403}
        reply = send_request(seeded_stack, client, method, path)
        if reply.status_code not in allowed or not has_no_private_data(seeded_stack, reply):
            failures.append((method, path, reply.status_code, reply.text[:200]))
    assert not failures


def test_no_route_reaches_another_organisation(seeded_stack, other_org_client):
    failures = []
    # `/events` never ends. The client's tests cover its isolation between organisations.
    for method, path in (route for route in ROUTES if route[1] != "/events"):
        reply = send_request(seeded_stack, other_org_client, method, path)
        is_rejected = reply.status_code in (403, 404) or "{" not in path
        if (method, path) == ("GET", "/models/{ref}"):
            # Every organisation may use the deployment's model, but not read its declaration.
            is_rejected = reply.json()["owned_by"] == "sidelane" and "provider" not in reply.json()
        if not (
            is_rejected and reply.status_code < 500 and has_no_private_data(seeded_stack, reply)
        ):
            failures.append((method, path, reply.status_code, reply.text[:200]))
    assert not failures
    # Each route has now had a first request, which is when a deferred model is built.
    assert "Warning" not in seeded_stack.stack.read_log("gateway")


@pytest.mark.parametrize("path", ["/toolsets/t/mcp", "/forms/mcp"])
def test_mcp_tools_reject_unauthorised_callers(
    seeded_stack, unauthenticated_clients, clients_by_missing_scope, other_org_client, path
):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    tools = seeded_stack.stack.create_client().post(path, json=message).json()["result"]["tools"]
    assert len(tools) >= len(TOOLS)
    for tool in tools:
        arguments = TOOLS.get(tool["name"], {})
        params = {
            "name": tool["name"],
            "arguments": arguments,
            "_meta": {VARIABLES_META_KEY: VALUES},
        }
        call = message | {"method": "tools/call", "params": params}
        *unknown, unscoped, foreign = (
            client.post(path, json=call)
            for client in (
                *unauthenticated_clients,
                clients_by_missing_scope["call"],
                other_org_client,
            )
        )
        assert [reply.status_code for reply in (*unknown, unscoped)] == [401, 401, 403]
        assert foreign.status_code == 404 or '"access_denied"' in foreign.text, foreign.text
        assert has_no_private_data(seeded_stack, foreign)


@pytest.mark.parametrize("suffix", ["", ".default"])
async def test_nats_ingress_rejects_unauthorised_callers(
    seeded_stack, clients_by_missing_scope, other_org_client, suffix
):
    tools = [
        tool["name"] for tool in seeded_stack.stack.create_client().get("/tools").json()["data"]
    ]
    assert set(tools) >= TOOLS.keys()
    expected = {
        "": 401,
        clients_by_missing_scope["call"].key: 403,
        other_org_client.key: 403 if suffix else 404,
    }
    async with await nats.connect(seeded_stack.stack.nats_url) as bus:
        for tool in tools:
            body = build_cloud_event(
                {"tool": tool, "arguments": TOOLS.get(tool), "tool_variables": VALUES}
            )
            for key, status in expected.items():
                headers = {"Authorization": f"Bearer {key}"} if key else None
                reply = await bus.request(
                    TOOL_CALL_INGRESS_SUBJECT + suffix, body, 30, headers=headers
                )
                assert int(reply.headers[STATUS_HEADER]) == status, (tool, reply.data)
