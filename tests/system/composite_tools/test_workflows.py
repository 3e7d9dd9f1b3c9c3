import asyncio
import threading

import pytest
from aiohttp import web

from tests.harness.api import (
    assert_rejected,
    build_object_schema,
    call_tool_ok,
    create_connector,
    create_key_client,
    get_result_text,
)
from tests.harness.composite_tools import (
    build_string_schema,
    create_authenticated_orders_connector,
    create_record,
    create_search_connector,
    get_step_statuses,
    wait_for_accepted_run,
)
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.system.turns.common import TASK_TOOLS, post_turn, request_last_task


def make_step(step_id, tool="api__t", **fields):
    return {"id": step_id, "tool": tool} | fields


def start_workflow(api, name="w", **body):
    return api.post(f"/workflows/{name}/runs", json=body)


def create_post_tool(api, upstream, name="t"):
    """Create a non-idempotent tool that accepts any value as `v`."""
    url, parameters = f"{upstream.url}/{name}", build_object_schema(v={})
    create_connector(api, url, name, parameters=parameters, request={"method": "POST"})


def test_steps_receive_inputs_and_earlier_results_with_their_types(api, upstream):
    create_post_tool(api, upstream)
    upstream.on("/t", lambda request: request.json())
    first = {"v": {"items": [{"n": 7}], "text": "{word}/{@region}/{$tier}"}}
    create_record(
        api,
        "workflows",
        name="w",
        parameters=build_string_schema("word"),
        call_variables=build_string_schema("region"),
        install_values={"tier": {"value": "gold"}},
        steps=[
            make_step(
                "b", arguments={"v": ["{steps.a.result.v.items.0.n}", "{steps.a.result.v.text}"]}
            ),
            make_step("a", arguments=first),
        ],
        output={"got": "{steps.b.result.v}"},
    )
    run = wait_for_accepted_run(
        api, start_workflow(api, input={"word": "{@region}"}, variables={"region": "eu"})
    )
    assert run["result"] == {"got": [7, "{@region}/eu/gold"]}
    assert get_step_statuses(run) == {"b": "completed", "a": "completed"}
    assert [entry["id"] for entry in api.get("/workflows/w/runs").json()["data"]] == [run["id"]]
    assert assert_rejected(start_workflow(api, input={"word": "x"}))[0] == "variables.region"
    assert assert_rejected(start_workflow(api, variables={"region": "eu"}))[0] == "input.word"


def test_independent_steps_run_concurrently(api, upstream):
    create_post_tool(api, upstream)

    @upstream.on("/t")
    async def wait_for_all_requests(request):
        while len(upstream.requests) < 5:
            await asyncio.sleep(0.01)
        return "ok"

    create_record(api, "workflows", name="w", steps=[make_step(f"s{n}") for n in range(5)])
    assert wait_for_accepted_run(api, start_workflow(api))["result"] == {
        f"s{n}": "ok" for n in range(5)
    }


def test_false_condition_skips_a_step_and_its_dependents(api, upstream):
    create_post_tool(api, upstream)
    upstream.on("/t", lambda request: {"state": "open", "late": False})
    is_open = {"value": "{steps.a.result.state}", "equals": "open"}
    steps = [
        make_step("a"),
        make_step("late", **{"if": "{steps.a.result.late}"}),
        make_step("after", needs=["late"]),
        make_step("open", **{"if": is_open}),
        make_step("shut", **{"if": is_open | {"negate": True}}),
    ]
    create_record(api, "workflows", name="w", steps=steps, output=["{steps.late.result}"])
    run = wait_for_accepted_run(api, start_workflow(api))
    assert [
        step_id for step_id, status in get_step_statuses(run).items() if status == "completed"
    ] == [
        "a",
        "open",
    ]
    assert run["result"] == [None] and len(upstream.requests) == 2


@pytest.mark.parametrize(("retries", "status"), [(1, "failed"), (2, "completed")])
def test_step_is_retried_up_to_its_retries(api, upstream, retries, status):
    create_post_tool(api, upstream)
    create_post_tool(api, upstream, "next")
    upstream.on("/t", lambda _: web.Response(status=500) if len(upstream.requests) < 3 else "ok")
    steps = [make_step("a", retries=retries), make_step("b", "api__next", needs=["a"])]
    create_record(api, "workflows", name="w", steps=steps)
    run = wait_for_accepted_run(api, start_workflow(api))
    assert run["status"] == status
    if status == "failed":
        assert run["error"]["code"] == "http_500"
        assert get_step_statuses(run) == {"a": "failed", "b": "skipped"}


def test_post_that_timed_out_is_not_retried(api, upstream):
    create_connector(api, upstream.url + "/t", request={"method": "POST"}, timeout_seconds=0.5)
    upstream.on("/t", lambda _: asyncio.sleep(30))
    create_record(api, "workflows", name="w", steps=[make_step("a", retries=3)])
    assert wait_for_accepted_run(api, start_workflow(api))["error"]["code"] == "timeout"
    assert len(upstream.requests) <= 1


@pytest.mark.parametrize("outer", ["script__s", "alias__a", "workflow__inner", "agent__clerk"])
@pytest.mark.parametrize(("method", "expected_count"), [("GET", 2), ("POST", 1)])
def test_a_retry_repeats_no_post_inside_a_step(
    api, upstream, start_model, outer, method, expected_count
):
    create_connector(api, upstream.url, request={"method": method})
    create_record(
        api, "scripts", name="s", tools=["api__t"], source="await call_tool('api__t')\n1 / 0"
    )
    create_record(api, "aliases", name="a", tool="script__s")
    create_record(api, "workflows", name="inner", steps=[make_step("a", "script__s")])
    model = start_model(
        *[build_tool_call_response("script__s"), ScriptedResponse("No.", status=400)] * 2
    )
    create_record(api, "agents", name="clerk", model=model.name, tools=["script__s"])
    arguments = {"input": "Go."} if outer == "agent__clerk" else {}
    create_record(
        api, "workflows", name="w", steps=[make_step("a", outer, arguments=arguments, retries=1)]
    )

    run = wait_for_accepted_run(api, start_workflow(api))

    assert len(upstream.requests) == expected_count
    assert ("not retried" in run["error"]["message"]) == (method == "POST")


def test_unresolved_reference_fails_the_step(api, upstream):
    create_post_tool(api, upstream)
    steps = [make_step("a"), make_step("b", arguments={"v": "{steps.a.result.nothing}"})]
    create_record(api, "workflows", name="w", steps=steps)
    assert wait_for_accepted_run(api, start_workflow(api))["error"]["code"] == "reference_missing"


@pytest.mark.parametrize(
    ("steps", "expected_text"),
    [
        (
            [make_step("a", needs=["b"]), make_step("b", arguments={"v": "{steps.a.result}"})],
            "cycle",
        ),
        ([make_step("a"), make_step("a")], "same id"),
        ([make_step("a", needs=["z"])], "not a step"),
        ([make_step("a", "api__none")], "no tool"),
        ([make_step("a", "workflow__w")], "cycle"),
        ([make_step("a", arguments={"w": 1})], "no argument w"),
        ([make_step("a"), make_step("b", arguments={"v": "{steps.a.output}"})], "steps.ID.result"),
        ([make_step("a"), make_step("b", **{"if": "{steps.a.result} == 1"})], "one placeholder"),
    ],
)
def test_invalid_workflow_is_rejected(api, upstream, steps, expected_text):
    create_post_tool(api, upstream)
    field, message = assert_rejected(api.post("/workflows", json={"name": "w", "steps": steps}))
    assert field == "steps" and expected_text in message


def test_variable_in_an_agent_argument_is_rejected(api, start_model):
    create_record(api, "agents", name="a", model=start_model("hi").name)
    create_record(api, "aliases", name="a", tool="agent__a")
    declared, arguments = (
        {"name": "x", "call_variables": build_string_schema("id")},
        {"input": "for {@id}"},
    )
    for tool in "agent__a", "alias__a":
        workflow = declared | {"steps": [make_step("s", tool, arguments=arguments)]}
        assert assert_rejected(api.post("/workflows", json=workflow))[0] == "call_variables"
        alias = declared | {"tool": tool, "arguments": arguments}
        assert assert_rejected(api.post("/aliases", json=alias))[0] == "call_variables"


def test_a_secret_reaches_a_step_whose_tool_declares_it_and_no_other(api, upstream):
    create_authenticated_orders_connector(api, upstream)
    create_search_connector(api, upstream)
    forwarded = {"query": "{steps.a.result.headers.x-token}", "customer": "c"}
    steps = [make_step("a", "api__orders"), make_step("b", "api__search", arguments=forwarded)]
    create_record(api, "workflows", name="w", steps=steps)
    assert (
        wait_for_accepted_run(api, start_workflow(api, variables={"token": "a-long-secret"}))[
            "status"
        ]
        == "completed"
    )
    assert upstream.requests[0].headers["x-token"] == "a-long-secret"
    assert upstream.requests[1].query["query"] == "[secret]"

    run = wait_for_accepted_run(api, start_workflow(api))
    assert run["error"]["code"] == run["steps"]["a"]["error"]["code"] == "variable_missing:token"
    result = call_tool_ok(api, "workflow__w")
    assert result["is_error"] and "api__orders requires token." in get_result_text(result)


def test_a_model_calls_a_workflow_as_a_tool(api, upstream, start_model):
    create_authenticated_orders_connector(api, upstream)
    upstream.on("/orders", lambda _: "two desks")
    steps = [make_step("a", "api__orders")]
    create_record(api, "workflows", name="w", steps=steps, output="Found {steps.a.result}")
    model = start_model(build_tool_call_response("workflow__w"), "done")
    body = {"model": model.name, "input": "?", "tools": [{"type": "tool", "name": "workflow__w"}]}
    api.post("/responses", json=body | {"tool_variables": {"token": "t" * 9}}).raise_for_status()
    assert model.get_tool_results() == ["Found two desks"]
    assert upstream.requests[0].headers["x-token"] == "t" * 9


def test_key_needs_permission_for_the_workflow_but_not_its_tools(api, stack, upstream):
    create_post_tool(api, upstream)
    create_record(api, "workflows", name="inner", steps=[make_step("a")], output="in")
    create_record(api, "workflows", name="w", steps=[make_step("a", "workflow__inner")])
    restricted = create_key_client(stack, api, policy={"tools": ["workflow__w"]})
    assert wait_for_accepted_run(restricted, start_workflow(restricted))["result"] == {"a": "in"}
    assert start_workflow(restricted, "inner").status_code == 403


def test_cancellation_stops_the_running_step(api, upstream, wait_until):
    create_post_tool(api, upstream)
    upstream.on("/t", lambda _: asyncio.sleep(60))
    create_record(api, "workflows", name="w", steps=[make_step("a"), make_step("b", needs=["a"])])
    path = f"/runs/{start_workflow(api).json()['id']}"
    wait_until(lambda: upstream.requests)
    assert get_step_statuses(api.get(path).json()) == {"a": "running", "b": "pending"}
    api.post(f"{path}/cancel").raise_for_status()
    wait_until(lambda: set(get_step_statuses(api.get(path).json()).values()) == {"cancelled"})
    assert len(upstream.requests) == 1


def test_workflow_resumed_after_a_crash_repeats_no_finished_step(start_stack, upstream, wait_until):
    services = ["gateway", "vault", "dispatch", "scheduler"]
    stack = start_stack(services, {"SIDELANE_RUN_LEASE_SECONDS": "3"})
    api, restarted = stack.create_client(), threading.Event()
    for name in "first", "last", "pay":
        create_post_tool(api, upstream, name)
    create_authenticated_orders_connector(api, upstream)
    upstream.on("/first", lambda _: "kept")
    upstream.on("/pay", lambda _: asyncio.sleep(60))
    upstream.on("/orders", lambda _: "ok" if restarted.is_set() else asyncio.sleep(60))
    steps = [
        make_step("first", "api__first"),
        make_step("read", "api__orders", needs=["first"]),
        make_step("last", "api__last", needs=["read"], arguments={"v": "{steps.first.result}"}),
    ]
    create_record(api, "workflows", name="w", steps=steps)
    create_record(api, "workflows", name="pay", steps=[make_step("pay", "api__pay")])
    resumed, indeterminate = (
        start_workflow(api, variables={"token": "a-long-secret"}),
        start_workflow(api, "pay"),
    )
    wait_until(lambda: len(upstream.requests) == 3)
    stack.kill("scheduler")
    restarted.set()
    stack.start("scheduler")

    assert wait_for_accepted_run(api, resumed)["status"] == "completed"
    assert wait_for_accepted_run(api, indeterminate)["error"]["code"] == "outcome_unknown"
    paths = sorted(request.path for request in upstream.requests)
    assert paths == ["/first", "/last", "/orders", "/orders", "/pay"]
    assert upstream.requests[-1].json() == {"v": "kept"}


@pytest.mark.parametrize("tool", ["workflow__w", "alias__w"])
def test_workflow_started_as_a_task_stores_only_its_declared_variables(
    api, upstream, start_model, tool
):
    create_authenticated_orders_connector(api, upstream)
    create_post_tool(api, upstream)
    steps = [
        make_step("a", arguments={"v": "{@region}"}),
        make_step("b", "api__orders", needs=["a"]),
    ]
    create_record(
        api, "workflows", name="w", steps=steps, call_variables=build_string_schema("region")
    )
    create_record(api, "aliases", name="w", tool="workflow__w")
    model = start_model(build_tool_call_response("core__start_task", tool=tool), "started")
    tools = [{"type": "tool", "name": name} for name in (tool, "core__start_task")]
    values = {"region": "eu", "token": "a-long-secret"}
    body = {"model": model.name, "input": "?", "tools": tools, "tool_variables": values}
    response = api.post("/responses", json=body).json()
    (task,) = api.get("/runs", params={"parent": response["id"]}).json()["data"]
    run = api.get(f"/runs/{task['id']}", params={"wait": 50}).json()
    assert run["error"]["code"] == "variable_missing:token"
    assert [request.json() for request in upstream.requests] == [{"v": "eu"}]


def test_task_does_not_expose_a_variable_that_a_script_quotes(api, start_model):
    create_record(api, "scripts", name="s", source="int(arguments['customer'])")
    steps = [make_step("a", "script__s", arguments={"customer": "{@id}"})]
    create_record(api, "workflows", name="w", steps=steps, call_variables=build_string_schema("id"))
    model = start_model(
        build_tool_call_response("core__start_task", tool="workflow__w"), request_last_task, "done"
    )
    post_turn(api, model, "workflow__w", *TASK_TOOLS, values={"id": "A-104"}).raise_for_status()
    assert (
        "ValueError on line 1." in model.get_tool_results()[-1]
        and "A-104" not in model.received_text
    )


def test_step_outcome_is_saved_before_the_next_starts_or_while_another_runs(
    api, upstream, wait_until
):
    create_post_tool(api, upstream)
    create_post_tool(api, upstream, "slow")
    upstream.on("/slow", lambda _: asyncio.sleep(60))
    steps = [
        make_step("a"),
        make_step("b", "api__slow", needs=["a"]),
        make_step("c"),
        make_step("d", needs=["c"]),
    ]
    create_record(
        api, "workflows", name="w", steps=[*steps, make_step("e", needs=["d"], **{"if": False})]
    )
    path = f"/runs/{start_workflow(api).json()['id']}"
    wait_until(lambda: "/slow" in [request.path for request in upstream.requests])
    assert get_step_statuses(api.get(path).json())["a"] == "completed"
    expected_statuses = dict.fromkeys("acd", "completed") | {"b": "running", "e": "skipped"}
    wait_until(lambda: get_step_statuses(api.get(path).json()) == expected_statuses)
    api.post(f"{path}/cancel").raise_for_status()


@pytest.mark.parametrize("location", ["arguments", "if", "output"])
def test_a_template_that_would_grow_too_large_fails_the_run(api, upstream, location):
    create_post_tool(api, upstream)
    upstream.on("/t", lambda _: "x" * 100_000)
    huge = "{steps.a.result}" * 1000
    templates = {"arguments": {"v": huge}, "if": {"value": "{steps.a.result}", "equals": huge}}
    steps = [
        make_step("a"),
        make_step("b", **{key: templates[key] for key in templates.keys() & {location}}),
    ]
    create_record(
        api, "workflows", name="w", steps=steps, output=huge if location == "output" else None
    )
    assert wait_for_accepted_run(api, start_workflow(api))["error"]["code"] == "too_large"


def test_the_results_of_one_run_are_limited(api, upstream):
    create_post_tool(api, upstream)
    upstream.on("/t", lambda _: "x" * 14_000_000)
    steps = [make_step(f"s{n}", needs=[f"s{n - 1}"] if n else []) for n in range(6)]
    create_record(api, "workflows", name="w", steps=steps)
    run = wait_for_accepted_run(api, start_workflow(api))
    assert run["error"]["code"] == "too_large"
    assert list(get_step_statuses(run).values()) == [*["completed"] * 4, "failed", "skipped"]


@pytest.mark.parametrize("typo", ["{staus}", "{input.status}", "{region}"])
def test_unknown_placeholder_is_rejected(api, upstream, typo):
    create_post_tool(api, upstream)
    declared = {
        "name": "w",
        "parameters": build_string_schema("status"),
        "call_variables": build_string_schema("region"),
    }
    response = api.post(
        "/workflows", json=declared | {"steps": [make_step("a", arguments={"v": typo})]}
    )
    assert f"{typo} is not a placeholder" in assert_rejected(response)[1]
    create_record(
        api, "workflows", steps=[make_step("a", arguments={"v": f"query {typo}"})], **declared
    )


def test_idempotent_retry_returns_the_same_run_after_an_edit(api, upstream):
    create_post_tool(api, upstream)
    create_record(api, "workflows", name="w", steps=[make_step("a")])

    def post_run(**body):
        return api.post("/workflows/w/runs", json=body, headers={"Idempotency-Key": "one"})

    first = post_run().json()
    api.patch("/workflows/w", json={"description": "Edited."}).raise_for_status()
    assert post_run().json()["id"] == first["id"]
    assert post_run(input={"other": 1}).status_code == 409
