"""An interceptor sees each call of every kind of tool once, through every entry point."""

import json
from pathlib import Path

import pytest

from tests.harness import stack as stack_module
from tests.harness import wait_until
from tests.harness.api import assert_created, call_tool_ok, create_connector
from tests.harness.composite_tools import create_record
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.forms import build_form, call_form_tool, make_unique_name, write_yaml
from tests.harness.jobs import wait_for_job
from tests.harness.mcp_calls import call_toolset_tool, register_mcp_server
from tests.harness.mcp_scripted import ScriptedServer
from tests.harness.nats_ingress import send_nats_call
from tests.harness.runs import (
    assert_accepted,
    make_future_time,
    submit_run,
    wait_for_run,
    wait_for_schedule_runs,
)
from tests.harness.upstream import Upstream

SERVICE_SCRIPT = Path(__file__).with_name("intercepted_service.py")
CONNECTOR = "api__ping"
# The calls that one call of each tool causes, as (named tool, final target).
EXPECTED_CALLS = {
    CONNECTOR: [(CONNECTOR, CONNECTOR)],
    "mcp__crm__work": [("mcp__crm__work", "mcp__crm__work")],
    "alias__ping": [("alias__ping", CONNECTOR)],
    "script__ping": [("script__ping", "script__ping"), (CONNECTOR, CONNECTOR)],
    "workflow__ping": [("workflow__ping", "workflow__ping"), (CONNECTOR, CONNECTOR)],
    "agent__helper": [("agent__helper", "agent__helper")],
    "forms__list_forms": [("forms__list_forms", "forms__list_forms")],
}
ARGUMENTS = {"agent__helper": {"input": "Hello"}}
BUILTIN_ARGUMENTS = {
    "core__search_tools": {"query": "ping"},
    "core__get_task": {"id": "absent"},
    "core__cancel_task": {"id": "absent"},
    "builtin__subagent": {"input": "Hello"},
}


class CallLog:
    def __init__(self, path):
        self.path = path
        self.clear()

    def clear(self):
        self.path.write_text("")
        self.deny_tools()

    def deny_tools(self, *tool_names):
        self.path.with_suffix(".denied").write_text(" ".join(tool_names))

    def read_calls(self):
        return [tuple(json.loads(line)) for line in self.path.read_text().splitlines()]

    def read_tool_names(self):
        return [tool_name for tool_name, _ in self.read_calls()]


@pytest.fixture(scope="module")
def call_log(tmp_path_factory):
    return CallLog(tmp_path_factory.mktemp("interceptor") / "calls.jsonl")


@pytest.fixture(scope="module")
def stack(start_module_stack, call_log):
    create_process = stack_module.create_service_process

    def create_intercepted_process(group, services, *arguments):
        child = create_process(group, services, *arguments)
        child.command = [child.command[0], "-P", SERVICE_SCRIPT, call_log.path, "serve", *services]
        return child

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stack_module, "create_service_process", create_intercepted_process)
        return start_module_stack()


@pytest.fixture(scope="module")
def upstream():
    server = Upstream()
    yield server
    server.close()


@pytest.fixture(scope="module")
def admin(stack, upstream):
    """A client of the organization `default`, the only one with form tools."""
    client = stack.create_client()
    create_connector(client, upstream.url + "/ping", "ping")
    register_mcp_server(client, ScriptedServer(upstream).url)
    create_record(client, "aliases", name="ping", tool=CONNECTOR)
    create_record(
        client, "scripts", name="ping", source=f"await call_tool({CONNECTOR!r})", tools=[CONNECTOR]
    )
    create_record(client, "workflows", name="ping", steps=[{"id": "a", "tool": CONNECTOR}])
    create_record(client, "toolsets", name="all", tools=["*"])
    return client


@pytest.fixture(autouse=True)
def agent(admin, start_model, call_log):
    create_record(admin, "agents", name="helper", model=start_model("Done.").name)
    call_log.clear()
    yield
    admin.delete("/agents/helper")


def count_events(stack, tool_name):
    return sum(
        event["type"] in ("sidelane.tool.called", "sidelane.tool.refused")
        and event["data"]["tool"] == tool_name
        for event in stack.list_events()
    )


def call_over_rest(client, stack, start_model, tool_name, arguments):
    assert not call_tool_ok(client, tool_name, arguments)["is_error"]


def call_in_background(client, stack, start_model, tool_name, arguments):
    assert wait_for_run(client, submit_run(client, tool_name, arguments))["status"] == "completed"


def call_over_mcp(client, stack, start_model, tool_name, arguments):
    assert not call_toolset_tool(client, tool_name, arguments)["result"]["isError"]


def call_over_nats(client, stack, start_model, tool_name, arguments):
    reply = send_nats_call(stack, client.key, {"tool": tool_name, "arguments": arguments})
    assert not json.loads(reply.data)["is_error"]


def run_turn(client, path, body, model, tool_names):
    tools = [{"type": "tool", "name": tool_name} for tool_name in tool_names]
    response = client.post(path, json=body | {"model": model.name, "tools": tools})
    assert response.status_code == 200, response.text


def call_over_responses(client, stack, start_model, tool_name, arguments):
    model = start_model(build_tool_call_response(tool_name, **arguments), "Done.")
    run_turn(client, "/responses", {"input": "Hello"}, model, [tool_name])


def call_over_messages(client, stack, start_model, tool_name, arguments):
    model = start_model(build_tool_call_response(tool_name, **arguments), "Done.")
    body = {"max_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}
    run_turn(client, "/messages", body, model, [tool_name])


def run_schedule(client, request):
    body = {"run_at": make_future_time(0).isoformat(), "request": request}
    schedule = assert_created(client.post("/schedules", json=body))
    run = wait_for_run(client, wait_for_schedule_runs(client, schedule, 1)[0])
    client.delete(f"/schedules/{schedule['id']}")
    return run


def call_from_schedule(client, stack, start_model, tool_name, arguments):
    run = run_schedule(client, {"tool": tool_name, "arguments": arguments})
    assert run["status"] == "completed"


TURN_ENTRY_POINTS = [call_over_responses, call_over_messages]
ENTRY_POINTS = [
    call_over_rest,
    call_in_background,
    call_over_mcp,
    call_over_nats,
    call_from_schedule,
    *TURN_ENTRY_POINTS,
]


@pytest.mark.parametrize("tool_name", EXPECTED_CALLS)
@pytest.mark.parametrize("call_tool", ENTRY_POINTS)
def test_catalog_tool_is_intercepted_once(
    stack, admin, start_model, call_log, call_tool, tool_name
):
    event_count = count_events(stack, tool_name)
    call_tool(admin, stack, start_model, tool_name, ARGUMENTS.get(tool_name, {}))
    assert call_log.read_calls() == EXPECTED_CALLS[tool_name]
    wait_until(lambda: count_events(stack, tool_name) > event_count)


@pytest.mark.parametrize("tool_name", BUILTIN_ARGUMENTS)
@pytest.mark.parametrize("call_tool", TURN_ENTRY_POINTS)
def test_builtin_tool_is_intercepted_once(
    stack, admin, start_model, call_log, call_tool, tool_name
):
    event_count = count_events(stack, tool_name)
    call_tool(admin, stack, start_model, tool_name, BUILTIN_ARGUMENTS[tool_name])
    assert call_log.read_tool_names() == [tool_name]
    wait_until(lambda: count_events(stack, tool_name) == event_count + 1)


@pytest.mark.parametrize("builtin_name", ["core__call_tool", "core__start_task"])
@pytest.mark.parametrize("tool_name", ["alias__ping", "workflow__ping"])
def test_builtin_tool_and_its_nested_call_are_intercepted(
    admin, start_model, call_log, builtin_name, tool_name
):
    model = start_model(build_tool_call_response(builtin_name, tool=tool_name), "Done.")
    run_turn(admin, "/responses", {"input": "Hello"}, model, [builtin_name, tool_name])
    if builtin_name == "core__start_task":
        assert wait_for_run(admin, json.loads(model.get_tool_results()[0]))["status"] == "completed"
    assert call_log.read_calls() == [(builtin_name, builtin_name), *EXPECTED_CALLS[tool_name]]


def start_workflow_over_rest(client):
    return wait_for_run(client, assert_accepted(client.post("/workflows/ping/runs", json={})))


def start_workflow_from_schedule(client):
    return run_schedule(client, {"workflow": "ping"})


@pytest.mark.parametrize("run_workflow", [start_workflow_over_rest, start_workflow_from_schedule])
def test_workflow_run_is_intercepted_and_can_be_rejected(admin, call_log, run_workflow):
    assert run_workflow(admin)["status"] == "completed"
    assert call_log.read_calls() == EXPECTED_CALLS["workflow__ping"]

    call_log.clear()
    call_log.deny_tools("workflow__ping")
    assert run_workflow(admin)["error"]["code"] == "forbidden"
    assert call_log.read_tool_names() == ["workflow__ping"]


def test_forms_mcp_call_is_intercepted_and_can_be_rejected(stack, admin, call_log):
    tool_name = "forms__list_stored_jobs"
    assert "code" not in call_form_tool(admin, "list_stored_jobs")
    call_log.deny_tools(tool_name)
    expected = {"code": "access_denied", "message": "Denied by the interceptor."}
    assert call_form_tool(admin, "list_stored_jobs") == expected
    assert call_log.read_tool_names() == [tool_name] * 2
    wait_until(lambda: count_events(stack, tool_name) == 2)


def test_api_v2_read_is_intercepted_and_can_be_rejected(admin, call_log):
    assert admin.get("/api/v2/job").status_code == 200
    call_log.deny_tools("forms__list_jobs")
    assert admin.get("/api/v2/job").status_code == 403
    assert call_log.read_tool_names() == ["forms__list_jobs"] * 2


def test_api_v2_launch_and_its_tool_step_are_intercepted(admin, forms_dir, call_log):
    form_name = make_unique_name("form")
    path = forms_dir / "forms" / f"{form_name}.yaml"
    write_yaml(path, [build_form(form_name, type="tool", tool="alias__ping")])
    try:
        wait_until(lambda: "code" not in call_form_tool(admin, "get_form", name=form_name))
        call_log.clear()
        response = admin.post("/api/v2/job", json={"formName": form_name, "rawFormData": {}})
        assert wait_for_job(admin, response.json()["id"])["status"] == "success"
    finally:
        path.unlink()
    launch, step = [entry for entry in call_log.read_calls() if entry[0] != "forms__get_job"]
    assert launch[0].startswith("forms__") and step == ("alias__ping", CONNECTOR)


def test_assistant_call_is_intercepted(admin, start_model, call_log):
    model = start_model(build_tool_call_response("list_forms"), "Done.")
    response = admin.post("/chat", json={"model": model.name, "message": "Hello"})
    assert response.status_code == 200, response.text
    assert call_log.read_tool_names() == ["forms__list_forms"]


def test_rejected_target_is_not_reached_through_an_alias(admin, upstream, call_log):
    call_log.deny_tools(CONNECTOR)
    request_count = len(upstream.requests)
    assert admin.post("/tools/alias__ping/call", json={}).status_code == 403
    assert not [request for request in upstream.requests[request_count:] if request.path == "/ping"]
