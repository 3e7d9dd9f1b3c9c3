"""No entry point or composite tool reaches a tool that a policy denies."""

import json

import pytest

from tests.harness import wait_until
from tests.harness.api import create_connector, post_call
from tests.harness.composite_tools import create_record
from tests.harness.fakes.model import extract_tool_results
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.harness.forms import build_form, call_form_tool, make_unique_name, write_yaml
from tests.harness.jobs import wait_for_job
from tests.harness.mcp_calls import call_toolset_tool
from tests.harness.nats_ingress import send_nats_call
from tests.harness.policies import create_policy
from tests.harness.runs import make_future_time, submit_run, wait_for_run, wait_for_schedule_runs

MESSAGE = "Ask the finance team"
TARGET = "api__pay"
TOOLS = [TARGET, "alias__pay", "script__pay", "workflow__pay", "agent__pay"]


def start_calling_model(start_model, tool, arguments):
    """Start a model that calls `tool`, and then repeats its result."""

    def respond(body):
        results = extract_tool_results(body)
        return results[0] if results else ScriptedResponse(calls=[(tool, arguments)])

    return start_model(respond)


def call_over_rest(api, stack, start_model, tool, arguments):
    return post_call(api, tool, arguments).text


def call_in_background(api, stack, start_model, tool, arguments):
    return json.dumps(wait_for_run(api, submit_run(api, tool, arguments)))


def call_over_mcp(api, stack, start_model, tool, arguments):
    return json.dumps(call_toolset_tool(api, tool, arguments)["result"])


def call_over_nats(api, stack, start_model, tool, arguments):
    return send_nats_call(stack, api.key, {"tool": tool, "arguments": arguments}).data.decode()


def call_from_schedule(api, stack, start_model, tool, arguments):
    request = {"tool": tool, "arguments": arguments}
    schedule = create_record(
        api, "schedules", run_at=make_future_time(0).isoformat(), request=request
    )
    return json.dumps(wait_for_run(api, wait_for_schedule_runs(api, schedule, 1)[0]))


def run_turn(api, model, tool_names, path="/responses", body=None):
    tools = [{"type": "tool", "name": name} for name in tool_names]
    body = (body or {"input": "Go."}) | {"model": model.name, "tools": tools}
    assert api.post(path, json=body).status_code == 200
    return model.get_tool_results()[0]


def call_over_responses(api, stack, start_model, tool, arguments):
    return run_turn(api, start_calling_model(start_model, tool, arguments), [tool])


def call_over_messages(api, stack, start_model, tool, arguments):
    body = {"max_tokens": 100, "messages": [{"role": "user", "content": "Go."}]}
    model = start_calling_model(start_model, tool, arguments)
    return run_turn(api, model, [tool], "/messages", body)


def call_through_router(api, stack, start_model, tool, arguments):
    request = {"tool": tool, "arguments": arguments}
    model = start_calling_model(start_model, "core__call_tool", request)
    return run_turn(api, model, ["core__call_tool", tool])


def call_as_task(api, stack, start_model, tool, arguments):
    request = {"tool": tool, "arguments": arguments}
    model = start_calling_model(start_model, "core__start_task", request)
    task = json.loads(run_turn(api, model, ["core__start_task", tool]))
    return json.dumps(wait_for_run(api, task))


@pytest.mark.parametrize(
    "call_tool",
    [
        call_over_rest,
        call_in_background,
        call_over_mcp,
        call_over_nats,
        call_from_schedule,
        call_over_responses,
        call_over_messages,
        call_through_router,
        call_as_task,
    ],
)
def test_denied_target_is_not_reached(stack, api, upstream, start_model, call_tool):
    create_connector(api, upstream.url, "pay")
    create_record(api, "aliases", name="pay", tool=TARGET)
    create_record(api, "scripts", name="pay", source=f"await call_tool({TARGET!r})", tools=[TARGET])
    create_record(api, "workflows", name="pay", steps=[{"id": "a", "tool": "alias__pay"}])
    model = start_calling_model(start_model, TARGET, {})
    create_record(api, "agents", name="pay", model=model.name, tools=[TARGET])
    create_record(api, "toolsets", name="all", tools=["*"])

    def call_all_tools():
        return [
            call_tool(api, stack, start_model, tool, {"input": "Go."} if "agent" in tool else {})
            for tool in TOOLS
        ]

    create_policy(api, [TARGET], message=MESSAGE)
    for output in call_all_tools():
        assert MESSAGE in output
    assert not upstream.requests

    api.patch("/policies/rule", json={"when": "caller.key == ''"})
    call_all_tools()
    assert len(upstream.requests) == len(TOOLS)


@pytest.fixture
def form_name(admin, forms_dir, upstream):
    """The name of a form and of the connector that it calls. Policies may use it too."""
    name = make_unique_name("form")
    create_connector(admin, upstream.url, name)
    path = forms_dir / "forms" / f"{name}.yaml"
    write_yaml(path, [build_form(name, type="tool", tool=f"api__{name}")])
    wait_until(lambda: "code" not in call_form_tool(admin, "get_form", name=name))
    yield name
    admin.delete(f"/policies/{name}")
    path.unlink()
    admin.delete(f"/api_connectors/{name}")


def test_form_job_does_not_reach_a_denied_tool(admin, upstream, form_name):
    create_policy(admin, [f"api__{form_name}"], name=form_name)
    job = admin.post("/api/v2/job", json={"formName": form_name, "rawFormData": {}}).json()
    assert wait_for_job(admin, job["id"])["status"] == "failed"
    assert not upstream.requests


def test_launch_policy_applies_to_rest_spellings_and_coerced_values(admin, upstream, form_name):
    when = f"has(arguments.form) && arguments.form == '{form_name}' && arguments.verbose == true"
    create_policy(admin, ["forms__launch_job"], when, name=form_name, message=MESSAGE)
    body = {"formName": form_name, "rawFormData": {}, "verbose": "yes"}
    response = admin.post("/api/v2/job", json=body)
    assert (response.status_code, MESSAGE in response.text) == (403, True)
    result = call_form_tool(admin, "launch_job", form=form_name, verbose="yes")
    assert (result["code"], result["message"]) == ("access_denied", MESSAGE)
    assert not upstream.requests
