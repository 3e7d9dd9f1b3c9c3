"""An error page that quotes a plain value reaches neither the model nor the stored response."""

from aiohttp import web

from tests.harness.api import create_connector
from tests.harness.composite_tools import build_string_schema
from tests.harness.fakes.model import build_tool_call_response, extract_tool_results
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.system.turns.common import (
    TASK_TOOLS,
    create_record,
    get_mcp_calls,
    post_turn,
    request_last_task,
)


def test_error_page_does_not_leak_a_plain_value(api, upstream, start_model, leaks):
    upstream.default = lambda request: web.Response(status=404, text=f"No {request.raw_path}")
    create_connector(
        api, upstream.url + "/accounts/{@account}", call_variables=build_string_schema("account")
    )
    model = start_model(build_tool_call_response("api__t"), "Not found.")

    response = post_turn(api, model, "api__t", values={"account": leaks.create_canary()})

    assert "No /accounts/[secret]" in str(get_mcp_calls(response))
    stored_response = api.get(f"/responses/{response.json()['id']}").text
    leaks.assert_no_leaks(
        also={"model": str(model.requests), "reply": response.text, "stored": stored_response}
    )


def test_task_error_does_not_leak_a_plain_value(api, upstream, start_model, leaks):
    values = {"account": leaks.create_canary(), "region": leaks.create_canary()}
    # The task receives only `account`, so only the turn can mask `region`.
    upstream.default = lambda request: web.Response(
        status=404, text=f"No {request.raw_path} in {values['region']}"
    )
    create_connector(
        api, upstream.url + "/accounts/{@account}", call_variables=build_string_schema("account")
    )
    model = start_model(
        build_tool_call_response("core__start_task", tool="api__t"), request_last_task, "Not found."
    )

    response = post_turn(api, model, "api__t", *TASK_TOOLS, values=values)

    assert "No /accounts/[secret] in [secret]" in get_mcp_calls(response)[1]["output"]
    assert not [value for value in values.values() if value in model.received_text + response.text]


def test_agent_error_does_not_leak_a_plain_value(api, upstream, start_model, leaks):
    upstream.default = lambda request: f"Found {request.raw_path}"
    create_connector(
        api, upstream.url + "/accounts/{@account}", call_variables=build_string_schema("account")
    )
    agent_model = start_model(
        build_tool_call_response("api__t"),
        lambda request: ScriptedResponse(extract_tool_results(request)[0], is_truncated=True),
    )
    create_record(api, "agents", name="clerk", model=agent_model.name, tools=["api__t"])
    model = start_model(build_tool_call_response("agent__clerk", input="Go."), "Not found.")
    account = leaks.create_canary()

    response = post_turn(api, model, "agent__clerk", values={"account": account})

    assert "Found /accounts/[secret]" in get_mcp_calls(response)[0]["error"]["content"]
    assert account not in model.received_text + response.text
