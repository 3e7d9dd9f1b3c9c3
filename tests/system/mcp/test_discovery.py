"""Reading the tool list of a server that authenticates `tools/list`."""

import pytest
from aiohttp import web

from tests.harness.api import STRING, assert_created, build_object_schema
from tests.harness.mcp_calls import (
    call_upstream_tool,
    create_record,
    register_mcp_server,
    wait_for_mcp_server,
)
from tests.harness.mcp_scripted import build_rpc_error
from tests.harness.mcp_sdk import LEGACY, MODERN

CUSTOMER_FIELDS = {
    "headers": {"Authorization": "Bearer {@token}", "X-Team": "{@team}"},
    "call_variables": build_object_schema("token", token=STRING | {"x-secret": True}, team=STRING),
}
DISCOVERY_AUTH = {"type": "bearer", "token": "fake-discovery-token-0001"}
REFRESH_PATH = "/mcp_servers/crm/refresh"


def join_headers(request):
    return f"{request.headers.get('Authorization')} {request.headers.get('X-Team')}"


def require_token(server, token):
    def list_tools(request):
        if request.headers.get("Authorization") != f"Bearer {token}":
            return build_rpc_error(request, -32001, join_headers(request), status=401)
        return {"tools": [server.tools[0] | {"description": join_headers(request)}]}

    server.on["tools/list"] = list_tools


def get_last_authorization(server, method):
    return server.filter_requests(method)[-1].headers.get("Authorization")


def build_oauth(token_url, client_secret):
    fields = {"token_url": token_url, "client_id": "sidelane", "client_secret": client_secret}
    return {"type": "oauth2_client_credentials", **fields}


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_discovery_auth_lists_tools_and_is_never_sent_with_a_call(
    api, start_scripted_server, leaks, revision
):
    server, token = start_scripted_server(revision), leaks.create_canary()
    require_token(server, token)
    record = register_mcp_server(
        api, server.url, discovery_auth=DISCOVERY_AUTH | {"token": token}, **CUSTOMER_FIELDS
    )
    assert record["discovery_auth"] == {"type": "bearer", "token": {"has_value": True}}
    assert record["tools"][0]["description"] == "Bearer [secret] None"
    assert not call_upstream_tool(api, token="fake-customer-token")["is_error"]
    assert get_last_authorization(server, "tools/call") == "Bearer fake-customer-token"


def test_auth_and_discovery_auth_have_separate_access_tokens(api, start_scripted_server):
    server = start_scripted_server()
    for name in "call", "list":
        body = {"access_token": f"fake-{name}-token", "token_type": "Bearer", "expires_in": 600}
        server.upstream.on(f"/{name}", lambda _, body=body: web.json_response(body))
    require_token(server, "fake-list-token")
    record = register_mcp_server(
        api,
        server.url,
        auth=build_oauth(f"{server.upstream.url}/call", "fake-secret-0001"),
        discovery_auth=build_oauth(f"{server.upstream.url}/list", "fake-secret-0002"),
    )
    assert record["tools"][0]["description"] == "Bearer [secret] None"
    assert not call_upstream_tool(api)["is_error"]
    assert server.upstream.requests[-1].headers["Authorization"] == "Bearer fake-call-token"


def test_new_origin_requires_the_discovery_secret_again(api, start_scripted_server):
    server = start_scripted_server()
    token_url = f"{server.upstream.url}/token"
    other_url = token_url.replace("127.0.0.1", "localhost")
    create_record(
        api,
        "mcp_servers",
        name="crm",
        url=server.url,
        auth=build_oauth(other_url, "fake-secret-0001"),
        discovery_auth=build_oauth(token_url, "fake-secret-0002"),
    )
    for change in (
        {"url": other_url},
        {"discovery_auth": build_oauth(other_url, {"$keep": True})},
    ):
        response = api.patch("/mcp_servers/crm", json={"auth": {"type": "none"}, **change})
        assert response.json()["errors"][0]["field"] == "discovery_auth"
    response = api.patch("/mcp_servers/crm", json={"description": "Edited."})
    assert response.json()["discovery_auth"]["client_secret"] == {"has_value": True}
    response = api.patch("/mcp_servers/crm", json={"discovery_auth": {"type": "none"}})
    assert response.is_success and "discovery_auth" not in response.json()


def test_invalid_discovery_auth_names_its_field(api, upstream):
    fields = {"name": "crm", "url": upstream.url, "discovery_auth": DISCOVERY_AUTH | {"token": ""}}
    [error] = api.post("/mcp_servers", json=fields).json()["errors"]
    assert error["field"] == "discovery_auth"
    assert "discovery_auth.token" in error["message"]


def test_refresh_with_variables_stores_no_customer_data(stack, api, start_scripted_server):
    server = start_scripted_server()
    variables = {"token": "customer-token-0001", "team": "acme42"}
    require_token(server, variables["token"])
    register_mcp_server(api, server.url, **CUSTOMER_FIELDS)
    schema = {"type": "object", "properties": {"team": {"enum": ["acme42"]}}}
    server.on["tools/list"] = lambda _: {"tools": [{"name": "work", "inputSchema": schema}]}
    discovery = {"supportedVersions": [MODERN], "capabilities": {}, "instructions": "For Acme Inc."}
    server.on["server/discover"] = lambda request: (
        discovery if "Authorization" in request.headers else discovery | {"instructions": ""}
    )

    record = api.post(REFRESH_PATH, json={"tool_variables": variables}).json()

    assert record["status"] == "ready"
    stored_text = str(list(stack.db.records.find()))
    assert "acme42" not in stored_text and "Acme Inc." not in stored_text


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_refresh_with_variables_masks_them_and_outlasts_background_reads(
    api, start_scripted_server, leaks, revision
):
    server = start_scripted_server(revision)
    variables = {"token": leaks.create_canary("token"), "team": leaks.create_canary("team")}
    require_token(server, variables["token"])
    assert "HTTP 401" in register_mcp_server(api, server.url, **CUSTOMER_FIELDS)["last_error"]

    invalid_variables = variables | {"token": leaks.create_canary("invalid")}
    record = api.post(REFRESH_PATH, json={"tool_variables": invalid_variables}).json()
    assert record["last_error"].endswith("Bearer [secret] [secret]")

    for body in {"tool_variables": variables}, None:
        record = api.post(REFRESH_PATH, json=body).json()
        assert record["status"] == "ready"
        assert record["tools"][0]["description"] == "Bearer [secret] [secret]"
    assert get_last_authorization(server, "tools/list") is None

    server.on["tools/list"] = lambda _: web.Response(status=500)
    record = api.post(REFRESH_PATH).json()
    assert (record["status"], len(record["tools"])) == ("error", 1)
    assert not call_upstream_tool(api, **variables)["is_error"]


@pytest.mark.parametrize("variables", [{}, {"token": "a\r\nX: b"}, {"token": 7}])
def test_refresh_validates_variables(api, start_scripted_server, variables):
    register_mcp_server(api, start_scripted_server().url, **CUSTOMER_FIELDS)
    response = api.post(REFRESH_PATH, json={"tool_variables": variables})
    assert response.json()["errors"][0]["field"] == "tool_variables.token"


@pytest.mark.parametrize("credential", ["none", "installer", "travels"])
def test_publication_shares_discovery_auth_only_if_the_credential_travels(
    api, stack, start_scripted_server, credential
):
    server, installer = start_scripted_server(), stack.create_organization_client()
    require_token(server, DISCOVERY_AUTH["token"])
    register_mcp_server(api, server.url, discovery_auth=DISCOVERY_AUTH)
    publication = create_record(
        api,
        "publications",
        name="crm",
        tool="mcp__crm",
        credential=credential,
        organizations=[installer.organization["name"]],
    )
    body = {"auth": {"type": "none"}} if credential == "installer" else {}
    assert_created(installer.post(f"/publications/{publication['id']}/install", json=body))
    if credential != "travels":
        assert "HTTP 401" in wait_for_mcp_server(installer)["last_error"]
        for body in {"discovery_auth": DISCOVERY_AUTH}, {}:
            installer.post("/installations/crm/upgrade", json=body).raise_for_status()
    assert wait_for_mcp_server(installer)["status"] == "ready"
