"""Deleting, renaming or demoting what a schedule, an agent or a toolset depends on."""

import pytest

from tests.harness.api import assert_rejected, create_connector, create_key_client
from tests.harness.composite_tools import create_record, wait_for_accepted_run
from tests.harness.forms import make_unique_name
from tests.harness.runs import make_future_time, wait_for_schedule_runs
from tests.harness.sessions import create_password_user, create_signed_in_client

YEARLY = "0 0 1 1 *"


def create_schedule(client, request):
    return create_record(
        client, "schedules", name=make_unique_name("yearly"), cron=YEARLY, request=request
    )


def run_schedule(client, schedule):
    return wait_for_accepted_run(client, client.post(f"/schedules/{schedule['id']}/runs"))


def assert_conflict(client, path, dependant):
    for response in (
        client.delete(path),
        client.patch(path, json={"name": make_unique_name("renamed")}),
    ):
        assert dependant in assert_rejected(response, 409)[1]


@pytest.fixture
def manager_schedule(stack, admin, upstream, start_model):
    """A signed-in manager's schedule of an agent that has one tool."""
    tool = create_record(
        admin, "api_connectors", name=make_unique_name("tool"), http_url=upstream.url
    )
    model, tools = start_model("Done.", "Done."), [tool["tool_name"]]
    agent = create_record(
        admin, "agents", name=make_unique_name("agent"), model=model.name, tools=tools
    )
    browser = create_signed_in_client(stack, **create_password_user(admin, role="manager"))
    schedule = create_schedule(browser, {"agent": {"name": agent["name"]}, "input": "Go."})
    yield schedule
    admin.delete(f"/schedules/{schedule['id']}")


def test_run_fails_after_owner_is_demoted_until_takeover(admin, manager_schedule):
    username = manager_schedule["user"]
    assert manager_schedule["runs_as"] == {"type": "user", "name": username, "exists": True}
    assert run_schedule(admin, manager_schedule)["status"] == "completed"
    admin.patch(f"/users/{username}", json={"role": "forms"})
    error = run_schedule(admin, manager_schedule)["error"]
    assert error["code"] == "forbidden"
    assert f"user {username}, which may no longer call api__tool" in error["message"]

    body = {"request": manager_schedule["request"]}
    updated = admin.patch(f"/schedules/{manager_schedule['id']}", json=body).json()
    assert updated["runs_as"]["type"] == "key"
    assert run_schedule(admin, manager_schedule)["status"] == "completed"
    assert admin.delete(f"/users/{username}").status_code == 204


def test_demotion_is_detected_without_a_saved_policy(stack, admin, manager_schedule):
    stack.db.schedules.update_one({"_id": manager_schedule["id"]}, {"$unset": {"saved_policy": 1}})
    admin.patch(f"/users/{manager_schedule['user']}", json={"role": "auditor"})
    assert run_schedule(admin, manager_schedule)["error"]["code"] == "forbidden"


def test_user_with_schedules_is_not_deleted_but_can_be_revoked(stack, admin, manager_schedule):
    path = f"/users/{manager_schedule['user']}"
    key = create_key_client(stack, admin, user=manager_schedule["user"])
    assert f"schedules/{manager_schedule['name']}" in assert_rejected(admin.delete(path), 409)[1]
    assert key.get("/tools").status_code == 200
    assert_rejected(key.post(f"{path}/revoke"), 403)

    assert admin.post(f"{path}/revoke").status_code == 204
    assert_rejected(key.get("/tools"), 401)
    assert run_schedule(admin, manager_schedule)["error"]["code"] == "unauthenticated"
    assert not admin.get(f"/schedules/{manager_schedule['id']}").json()["runs_as"]["exists"]


def test_only_tools_forbidden_after_saving_fail_the_run(stack, api, upstream, start_model):
    for name in "a", "b", "c":
        create_record(api, "api_connectors", name=name, http_url=upstream.url)
    create_record(api, "toolsets", name="all", tools=["api__*"])
    key = create_key_client(
        stack, api, scopes=["call", "manage"], policy={"tools": ["api__a", "api__b"]}
    )
    tools = [{"type": "toolset", "name": "all"}]
    request = {"model": start_model("Done.").name, "input": "Go.", "tools": tools}
    schedule = create_schedule(key, request)
    assert run_schedule(api, schedule)["status"] == "completed"
    api.patch(f"/keys/{key.record['id']}", json={"policy": {"tools": ["api__a"]}})
    assert "may no longer call api__b. " in run_schedule(api, schedule)["error"]["message"]


def test_everything_that_a_schedule_references_is_protected(api, admin, upstream, start_model):
    create_connector(api, upstream.url)
    model, agent_model = start_model("Done."), start_model("Done.")
    create_record(api, "agents", name="a", model=agent_model.name)
    create_record(api, "toolsets", name="set", tools=["*"])
    create_record(api, "scripts", name="s", source="1")
    workflow = create_record(api, "workflows", name="w", steps=[{"id": "a", "tool": "script__s"}])
    turn = {"model": model.name, "input": "Go.", "tools": [{"type": "toolset", "name": "set"}]}
    assert_conflict(admin, f"/models/{agent_model.name}", "agents/a (organisation ")
    for client, path, request in [
        (api, "/api_connectors/t", {"tool": "api__t"}),
        (api, "/workflows/w", {"workflow": workflow["id"]}),
        (api, "/agents/a", {"agent": {"name": "a"}, "input": "Go."}),
        (api, "/toolsets/set", turn),
        (admin, f"/models/{model.name}", turn | {"tools": []}),
    ]:
        schedule = create_schedule(api, request)
        api.patch(f"/schedules/{schedule['id']}", json={"enabled": False})
        assert_conflict(client, path, f"schedules/{schedule['name']}")
        api.delete(f"/schedules/{schedule['id']}")
        assert client.delete(path).status_code == 204


def test_finished_one_time_schedule_does_not_block_deletion(api, upstream, wait_until):
    create_connector(api, upstream.url)
    run_at = make_future_time(0).isoformat()
    schedule = create_record(api, "schedules", run_at=run_at, request={"tool": "api__t"})
    wait_for_schedule_runs(api, schedule, 1)
    wait_until(lambda: api.get(f"/schedules/{schedule['id']}").json()["next_run_at"] is None)
    assert api.delete("/api_connectors/t").status_code == 204


@pytest.mark.parametrize("member", ["mcp__crm__find", "mcp__crm__*"])
def test_connector_and_server_in_a_toolset_are_protected(api, upstream, member):
    create_connector(api, upstream.url)
    create_record(api, "mcp_servers", name="crm", url=f"{upstream.url}/mcp")
    create_record(api, "toolsets", name="shop", tools=[{"name": "api__t", "as": "other"}, member])
    paths = "/api_connectors/t", "/mcp_servers/crm"
    for path in paths:
        assert_conflict(api, path, "toolsets/shop")
    api.patch("/toolsets/shop", json={"tools": ["api__*", "mcp__*"]})
    assert [api.delete(path).status_code for path in paths] == [204, 204]
