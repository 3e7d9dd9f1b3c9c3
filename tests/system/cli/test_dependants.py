"""The CLI and the client with entries that other entries depend on."""

import pytest

from sidelane import Client
from tests.harness.api import create_connector, create_key_client
from tests.harness.composite_tools import build_string_schema, create_record, wait_for_accepted_run
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.forms import make_unique_name
from tests.harness.sessions import create_password_user, create_signed_in_client

YEARLY = "0 0 1 1 *"


@pytest.fixture
def schedule_owner(stack, admin, upstream):
    """The name of a user who owns a schedule, and a key that acts as that user."""
    tool = create_connector(admin, upstream.url, make_unique_name("t"))["tool_name"]
    user = create_password_user(admin, role="manager")
    fields = {"name": make_unique_name("s"), "cron": YEARLY, "request": {"tool": tool}}
    schedule = create_record(create_signed_in_client(stack, **user), "schedules", **fields)
    yield user["username"], create_key_client(stack, admin, user=user["username"])
    admin.delete(f"/schedules/{schedule['id']}")


def test_delete_with_force_revokes_a_schedule_owner(cli, stack, schedule_owner):
    username, key = schedule_owner
    assert "--force" in cli("delete", "users", username, key=stack.admin_key, fails=True).error_text
    assert key.get("/tools").status_code == 200
    cli("delete", "user", username, "--force", key=stack.admin_key)
    assert key.get("/tools").status_code == 401
    assert "only to users" in cli("delete", "connectors", "t", "--force", fails=True).error_text


def test_client_revokes_a_schedule_owner(stack, schedule_owner):
    username, key = schedule_owner
    with Client(stack.url, stack.admin_key) as client:
        client.revoke_user(username)
    assert key.get("/tools").status_code == 401


def test_apply_export_and_organization_deletion_work_with_dependants(
    cli, stack, admin, api, upstream, start_model, leaks, tmp_path
):
    model, secret = start_model(build_tool_call_response("api__t"), "Done."), leaks.create_canary()
    request = {"headers": {"X-Code": "{@code}"}}
    create_connector(api, upstream.url, request=request, call_variables=build_string_schema("code"))
    create_record(api, "toolsets", name="set", tools=[{"name": "api__t", "as": "renamed"}])
    create_record(api, "agents", name="a", model=model.name, tools=["api__t"])
    create_record(api, "eval_suites", name="s", agent="a")
    fields = {"input": "Go.", "tool_variable_secrets": {"code": secret}}
    expectation = {"tools_not_called": ["renamed"]}
    create_record(api, "eval_suites/s/scenarios", name="one", expect=expectation, **fields)
    turn = {"model": model.name, "input": "Go.", "tools": [{"type": "toolset", "name": "set"}]}
    create_record(
        api, "schedules", cron=YEARLY, request=turn, tool_variable_secrets={"code": secret}
    )

    exported = cli("export").stdout
    assert "tool_variable_secrets" in exported and secret not in exported
    path = tmp_path / "export.yaml"
    path.write_text(exported)
    assert "updated " not in cli("apply", "-f", path).stdout
    path.write_text(exported.replace("Go.", "Continue."))
    assert "updated " in cli("apply", "-f", path).stdout
    wait_for_accepted_run(api, api.post("/eval_suites/s/runs", json={}))
    assert upstream.requests[0].headers["x-code"] == secret

    assert admin.delete(f"/organizations/{api.organization['name']}").status_code == 204
    assert admin.delete(f"/models/{model.name}").status_code == 204
