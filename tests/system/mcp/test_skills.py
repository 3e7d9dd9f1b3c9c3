"""The Skills extension through a toolset's `servers`."""

import pytest

from tests.harness.api import create_key_client
from tests.harness.mcp_calls import TOKEN_HEADER, create_record, register_mcp_server
from tests.harness.mcp_scripted import build_rpc_error
from tests.harness.mcp_sdk import MODERN
from tests.system.mcp.test_content import send_request

EXTENSION = "io.modelcontextprotocol/skills"
ROOT = "skill://refunds"


def build_skill(root, description):
    uri = f"{root}/SKILL.md"
    frontmatter = {"name": "refunds", "description": description}
    return {"uri": uri, "frontmatter": frontmatter, "resources": [{"uri": uri, "size": 1}]}


@pytest.fixture
def skill_server(api, start_scripted_server):
    """The second server of a toolset. The first one has no skills."""

    def get_skill(request):
        return build_skill(ROOT, request.headers["Authorization"])

    def read_directory(request):
        params = request.json()["params"]
        entry = {"uri": f"{params['uri']}/a.md", "name": request.headers["Authorization"]}
        return {"resources": [entry]} | ({} if "cursor" in params else {"nextCursor": "2"})

    plain, server = start_scripted_server(), start_scripted_server()
    plain.on |= dict.fromkeys(
        ["skills/list", "skills/get"], lambda request: build_rpc_error(request, -32601, "No.", 404)
    )
    capabilities = {"extensions": {EXTENSION: {"directoryRead": True}}}
    server.on |= {
        "server/discover": lambda _: {"supportedVersions": [MODERN], "capabilities": capabilities},
        "skills/list": lambda request: {"skills": [get_skill(request), {"uri": "invalid"}]},
        "skills/get": lambda request: {"skill": get_skill(request)},
        "resources/directory/read": read_directory,
    }
    register_mcp_server(api, plain.url, "plain")
    register_mcp_server(api, server.url, "docs", **TOKEN_HEADER)
    create_record(api, "toolsets", name="all", servers=["plain", "docs"])
    return server


def test_skills_are_namespaced_and_masked(api, skill_server, leaks):
    variables, root = {"customer_token": leaks.create_canary()}, f"sidelane://docs/{ROOT}"
    expected = build_skill(root, "Bearer [secret]")

    def get_result(method, **params):
        return send_request(api, method, params, variables)["result"]

    assert get_result("skills/list")["skills"] == [expected]
    assert get_result("skills/get", uri=expected["uri"])["skill"] == expected
    assert skill_server.filter_requests("skills/get")[0].json()["params"]["uri"].startswith(ROOT)
    page = get_result("resources/directory/read", uri=root)
    assert page["resources"] == [{"uri": f"{root}/a.md", "name": "Bearer [secret]"}]
    last_page = get_result("resources/directory/read", uri=root, cursor=page["nextCursor"])
    assert "nextCursor" not in last_page
    assert send_request(api, "skills/get", {"uri": ROOT})["error"]["code"] == -32602
    leaks.assert_no_leaks(also={"audit": api.get("/audit").text})


def test_extension_is_declared_only_with_a_server_that_has_it(api, skill_server):
    def get_extensions():
        return send_request(api, "server/discover")["result"]["capabilities"]["extensions"]

    assert get_extensions()[EXTENSION] == {"directoryRead": True}
    assert api.patch("/toolsets/all", json={"servers": ["plain"]}).is_success
    assert EXTENSION not in get_extensions()


def test_policy_applies_to_skills(stack, api, skill_server):
    client = create_key_client(stack, api, policy={"tools": ["mcp__docs__prompts/*"]})
    assert send_request(client, "skills/list")["result"]["skills"] == []
    for method in "skills/get", "resources/directory/read":
        response = send_request(client, method, {"uri": f"sidelane://docs/{ROOT}"})
        assert response["error"]["code"] == -32602
        assert not skill_server.filter_requests(method)
