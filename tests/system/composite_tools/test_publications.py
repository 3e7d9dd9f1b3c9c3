import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.harness.api import (
    assert_created,
    assert_rejected,
    call_tool_ok,
    create_connector,
    post_call,
)
from tests.harness.composite_tools import build_string_schema, create_record

TOKEN = "the-publishers-token"


def make_bearer_auth(token):
    return {"type": "bearer", "token": token}


@pytest.fixture
def installer(stack):
    return stack.create_organization_client()


def publish_tool(api, installer, credential, tool="api__t"):
    organizations = [installer.organization["name"]]
    publication = create_record(
        api, "publications", name="p", tool=tool, credential=credential, organizations=organizations
    )
    return f"/publications/{publication['id']}/install"


def test_shared_credential_can_be_used_but_not_read_or_redirected(api, installer, stack, upstream):
    create_connector(
        api,
        upstream.url + "/{$area}",
        auth=make_bearer_auth(TOKEN),
        install_values={"area": {"value": "a"}},
    )
    install = publish_tool(api, installer, "travels")
    assert stack.create_organization_client().post(install).status_code == 404
    moved = installer.post(install, json={"install_values": {"area": {"value": "b"}}})
    assert assert_rejected(moved)[0] == "install_values"
    assert assert_created(installer.post(install))["tool_name"] == "api__p"

    echo = call_tool_ok(installer, "api__p")["structured_content"]
    assert upstream.requests[0].headers["authorization"] == f"Bearer {TOKEN}"
    assert echo["headers"]["authorization"] == "Bearer [secret]"
    for path in "/offers", "/installations", "/api_connectors/p", "/api_connectors/p/versions":
        assert TOKEN not in installer.get(path).raise_for_status().text
    assert installer.patch("/api_connectors/p", json={"http_url": upstream.url}).status_code == 409
    assert installer.delete("/api_connectors/p").status_code == 409
    republication = {"name": "q", "tool": "api__p", "credential": "travels", "organizations": ["*"]}
    assert assert_rejected(installer.post("/publications", json=republication))[0] == "tool"

    api.patch(
        "/api_connectors/t", json={"auth": make_bearer_auth("rotated-token")}
    ).raise_for_status()
    api.patch("/publications/p", json={}).raise_for_status()
    call_tool_ok(installer, "api__p")
    assert upstream.requests[1].headers["authorization"] == "Bearer rotated-token"


def test_installer_supplies_secrets_and_approves_each_change(
    api, installer, upstream, start_upstream
):
    create_connector(
        api,
        upstream.url + "/v1",
        auth=make_bearer_auth(TOKEN),
        request={"headers": {"X-Key": "{$key}"}},
        install_values={"key": {"type": "secret", "value": TOKEN}},
    )
    install = publish_tool(api, installer, "installer")
    installer_fields = {
        "auth": make_bearer_auth("mine"),
        "install_values": {"key": {"type": "secret", "value": "k"}},
    }
    for field in installer_fields:
        assert (
            assert_rejected(
                installer.post(
                    install, json={k: installer_fields[k] for k in installer_fields if k != field}
                )
            )[0]
            == field
        )
    assert_created(installer.post(install, json=installer_fields))

    def republish(url):
        api.patch("/api_connectors/t", json={"http_url": url} | installer_fields).raise_for_status()
        api.patch("/publications/p", json={}).raise_for_status()

    republish(upstream.url + "/v2")
    call_tool_ok(installer, "api__p")
    assert installer.get("/installations/p").json()["latest_version"] == 2
    assert installer.post("/installations/p/upgrade").json()["publication_version"] == 2
    call_tool_ok(installer, "api__p")
    received = [(r.path, r.headers["authorization"], r.headers["x-key"]) for r in upstream.requests]
    assert received == [("/v1", "Bearer mine", "k"), ("/v2", "Bearer mine", "k")]

    # A version equal to the installed declaration needs no approval.
    republish(upstream.url + "/v3")
    republish(upstream.url + "/v2")
    assert installer.get("/installations/p").json()["publication_version"] == 4

    republish(start_upstream().url)
    assert "origin changes" in assert_rejected(installer.post("/installations/p/upgrade"))[1]


def test_credential_none_omits_the_publishers_credential(api, installer, upstream):
    create_connector(api, upstream.url, auth=make_bearer_auth(TOKEN))
    assert_created(installer.post(publish_tool(api, installer, "none"), json={"name": "theirs"}))
    call_tool_ok(installer, "api__theirs")
    assert "authorization" not in upstream.requests[0].headers
    create_record(installer, "aliases", name="a", tool="api__theirs")
    assert "aliases/a" in assert_rejected(installer.delete("/installations/theirs"), 409)[1]
    assert "publications/p" in assert_rejected(api.delete("/api_connectors/t"), 409)[1]


def test_published_credential_conflicts_with_an_authorization_header(api, installer, upstream):
    header_fields = {
        "request": {"headers": {"authorization": "Bearer {@token}"}},
        "call_variables": build_string_schema("token", secret=["token"]),
    }
    create_connector(api, upstream.url, "own", **header_fields)
    body = {"name": "p", "tool": "api__own", "credential": "installer", "organizations": ["*"]}
    assert assert_rejected(api.post("/publications", json=body))[0] == "request"
    create_connector(api, upstream.url)
    publish_tool(api, installer, "installer")
    assert assert_rejected(api.patch("/api_connectors/t", json=header_fields))[0] == "request"


@pytest.mark.parametrize("withdrawal", ["delete", "unshare", "delete organisation"])
def test_withdrawn_tool_is_removed_from_the_installer(api, installer, admin, upstream, withdrawal):
    create_connector(api, upstream.url, auth=make_bearer_auth(TOKEN))
    install = publish_tool(api, installer, "travels")
    assert_created(installer.post(install))
    create_record(installer, "aliases", name="a", tool="api__p")
    if withdrawal == "delete":
        api.delete("/publications/p").raise_for_status()
    elif withdrawal == "unshare":
        api.patch("/publications/p", json={"organizations": []}).raise_for_status()
    else:
        admin.delete(f"/organizations/{api.organization['id']}").raise_for_status()
    assert [post_call(installer, tool).status_code for tool in ("api__p", "alias__a")] == [404, 404]
    assert installer.get("/installations").json()["data"] == []
    assert installer.post(install).status_code == 404


def test_an_mcp_server_is_published_with_its_tools(api, installer, start_scripted_server):
    server = start_scripted_server()
    create_record(api, "mcp_servers", name="crm", url=server.url, auth=make_bearer_auth(TOKEN))
    assert_created(installer.post(publish_tool(api, installer, "travels", "mcp__crm")))
    installer.post("/mcp_servers/p/refresh").raise_for_status()
    create_record(installer, "aliases", name="work", tool="mcp__p__work")
    assert not call_tool_ok(installer, "alias__work")["is_error"]
    assert server.filter_requests("tools/call")[0].headers["authorization"] == f"Bearer {TOKEN}"
    assert installer.patch("/mcp_servers/p", json={"url": server.url + "/x"}).status_code == 409
    assert api.delete("/mcp_servers/crm").status_code == 409


@pytest.fixture
def installs(api, stack, upstream):
    """For each of several organisations, a function that installs the same publication."""
    create_connector(api, upstream.url, auth=make_bearer_auth(TOKEN))
    others = [stack.create_organization_client() for _ in range(8)]
    organizations = [other.organization["name"] for other in others]
    publication = create_record(
        api,
        "publications",
        name="p",
        tool="api__t",
        credential="travels",
        organizations=organizations,
    )
    return [partial(other.post, f"/publications/{publication['id']}/install") for other in others]


def get_version_lags(api):
    publication = api.get("/publications/p").json()
    return {publication["version"] - install["version"] for install in publication["installs"]}


def test_concurrent_saves_update_every_installer_to_the_latest_version(api, installs):
    for install in installs[:4]:
        assert_created(install())

    def save_publication(_):
        return api.patch("/publications/p", json={}).status_code

    with ThreadPoolExecutor(3) as pool:
        for _ in range(10):
            assert set(pool.map(save_publication, range(3))) == {200}
            assert get_version_lags(api) == {0}


@pytest.mark.parametrize("delay_seconds", [0.004, 0.008, 0.013])
def test_installs_concurrent_with_a_save_get_the_saved_version(api, installs, delay_seconds):
    with ThreadPoolExecutor(len(installs) + 1) as pool:
        futures = [pool.submit(api.patch, "/publications/p", json={})]
        time.sleep(delay_seconds)
        futures += map(pool.submit, installs)
    assert all(future.result().is_success for future in futures)
    assert get_version_lags(api) == {0}
