from tests.harness.api import assert_created, call_tool_ok, post_call
from tests.harness.composite_tools import (
    build_string_schema,
    create_authenticated_orders_connector,
    create_record,
    wait_for_accepted_run,
)
from tests.harness.fakes.model import build_tool_call_response, extract_tool_results

PRINTING_SCRIPT = """
import sys
print(variables, arguments)
print(variables, file=sys.stderr)
print(await call_tool('alias__mine'))
raise KeyError(variables['customer'])
"""


def test_no_kind_of_composite_tool_leaks_a_value(api, stack, upstream, leaks, start_model):
    values = {"token": leaks.create_canary("secret"), "customer": leaks.create_canary("plain")}
    # It echoes the secret alone: a plain value in a result would be result data.
    upstream.on("/orders", lambda request: {"echo": request.headers["x-token"]})
    create_authenticated_orders_connector(api, upstream)
    declared = {"call_variables": build_string_schema("customer")}
    fixed = {"tool": "api__orders", "arguments": {"status": "{@customer}"}}
    create_record(api, "aliases", name="mine", **fixed, **declared)
    create_record(
        api, "scripts", name="noisy", source=PRINTING_SCRIPT, tools=["alias__mine"], **declared
    )
    steps = [{"id": "a"} | fixed, {"id": "b", "tool": "script__noisy", "needs": ["a"]}]
    create_record(api, "workflows", name="w", steps=steps, **declared)
    tools = ["alias__mine", "script__noisy", "workflow__w"]

    responses = [call_tool_ok(api, tool, {}, values) for tool in tools]
    responses += [post_call(api, tool, {}, values | {"token": 7}).text for tool in tools]
    responses.append(
        wait_for_accepted_run(api, api.post("/workflows/w/runs", json={"variables": values}))
    )

    def call_next_tool(body):
        result_count = len(extract_tool_results(body))
        return (
            build_tool_call_response(tools[result_count]) if result_count < len(tools) else "done"
        )

    model = start_model(call_next_tool)
    create_record(api, "agents", name="a", model=model.name, tools=tools)
    create_record(api, "eval_suites", name="s", agent="a")
    create_record(api, "eval_suites/s/scenarios", name="all", input="?")
    responses.append(
        wait_for_accepted_run(api, api.post("/eval_suites/s/runs", json={"tool_variables": values}))
    )

    assert len(model.get_tool_results()) == 3 and "KeyError" in model.get_tool_results()[2]
    received_values = {
        (request.headers["x-token"], request.query["status"]) for request in upstream.requests
    }
    assert received_values == {tuple(values.values())}
    leaks.assert_no_leaks(
        also={"replies": responses, "model": model.received_text, "audit": api.get("/audit").text}
    )


def test_an_imported_and_published_credential_does_not_leak(api, stack, upstream, leaks):
    auth, other = (
        {"type": "bearer", "token": leaks.create_canary()},
        stack.create_organization_client(),
    )
    document = {"openapi": "3.1.0", "paths": {"/x": {"get": {}}}}
    body = {"document": document, "base_url": upstream.url, "auth": auth}
    responses = [api.post("/api_connectors/import", json=body | {"preview": True}).text]
    responses.append(assert_created(api.post("/api_connectors/import", json=body)))
    shared = {"credential": "travels", "organizations": [other.organization["name"]]}
    publication = create_record(api, "publications", name="p", tool="api__get_x", **shared)
    responses += (
        publication,
        assert_created(other.post(f"/publications/{publication['id']}/install")),
    )
    responses += other.get("/offers").text, call_tool_ok(other, "api__p")

    assert upstream.requests[0].headers["authorization"] == f"Bearer {auth['token']}"
    leaks.assert_no_leaks(also={"replies": responses})
