"""No variable value or API key leaks from a turn."""

import json
import re

from aiohttp import web

from sidelane_turns.opaque_state import decode_state
from tests.harness.fakes.model import build_tool_call_response, extract_tool_results
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.system.turns.common import (
    ORDERS,
    ORDERS_CALL,
    TASK_TOOLS,
    VALUES,
    create_record,
    get_mcp_calls,
    parametrize_provider,
    post_turn,
    request_last_task,
)


@parametrize_provider
def test_no_value_or_key_leaks_from_successful_rejected_failed_or_malformed_turns(
    api, orders, start_model, leaks, provider
):
    values = {name: leaks.create_canary(name) for name in (*VALUES, "spare")}
    api_key = f"sk-{leaks.create_canary('key')}"
    orders.default = lambda request: web.Response(
        status=500 if request.query["status"] == "bad" else 200,
        text=request.headers["Authorization"],
    )
    model_response = ScriptedResponse(
        calls=[*ORDERS_CALL.calls, ("api__orders", {"status": "bad"})]
    )
    working_model = start_model(*[model_response, "Done."] * 8, provider=provider, api_key=api_key)
    failing_model = start_model(
        ScriptedResponse(f"Bad: {api_key}", status=400), provider=provider, api_key=api_key
    )
    question = [{"role": "user", "content": "Hello"}]
    bodies_by_path = {
        "/responses": {"input": question},
        "/messages": {"messages": question, "max_tokens": 99},
        "/chat/completions": {"messages": question},
    }

    responses = []
    for path, fields in bodies_by_path.items():
        body = fields | {"model": working_model.name, "tools": [ORDERS], "tool_variables": values}
        for change in (
            {},
            {"stream": True},
            {"model": failing_model.name},
            {"tool_variables": values | {"account_id": "{" + values["account_id"]}},
            {"tool_variables": [values]},
            {"tool_variable": values},
        ):
            responses.append(api.post(path, json=body | change))
        responses.append(api.post(path, content=json.dumps(body)[:-1]))

    assert [response.status_code for response in responses] == [200, 200, *[400] * 5] * 3
    for field in ("tool_variables", "tool_variable"):
        body = {"model": working_model.name, "messages": question, "tools": [ORDERS], field: values}
        working_model.server.default = lambda _: {"input_tokens": 1}
        responses.append(api.post("/messages/count_tokens", json=body))
    assert [response.status_code for response in responses[-2:]] == [200, 400]
    encoded_transcripts = [
        re.search(r'"sidelane_transcript":"([^"]+)', response.text)[1]
        for response in responses[14:16]
    ]
    transcripts = [decode_state(encoded, bytes.decode) for encoded in encoded_transcripts]
    assert all("Bearer [secret]" in transcript for transcript in transcripts)
    assert "Bearer [secret]" in working_model.get_tool_results(1)[0]
    assert api_key in working_model.server.requests[0].headers["Authorization"]
    model_requests = json.dumps(working_model.requests + failing_model.requests)
    leaks.assert_no_leaks(
        also={
            "model requests": model_requests,
            "transcripts": transcripts,
            "replies": [response.text for response in responses],
        }
    )


def test_no_value_leaks_from_background_turns_agents_or_tasks(api, orders, start_model, leaks):
    values = {name: leaks.create_canary(name) for name in (*VALUES, "spare")}
    orders.default = lambda request: request.headers["Authorization"]
    inner = start_model(ORDERS_CALL, lambda request: extract_tool_results(request)[-1])
    create_record(api, "agents", name="clerk", model=inner.name, tools=[ORDERS])
    start = build_tool_call_response(
        "core__start_task", tool="agent__clerk", arguments={"input": "Look."}
    )
    outer = start_model(start, request_last_task, "Done.")

    response = post_turn(api, outer, "agent__clerk", *TASK_TOOLS, values=values, background=True)

    run = api.get(f"/runs/{response.json()['id']}", params={"wait": 30})
    assert (
        "Bearer [secret]"
        in get_mcp_calls(api.get(f"/responses/{response.json()['id']}"))[1]["output"]
    )
    leaks.assert_no_leaks(
        also={"models": inner.received_text + outer.received_text, "run": run.text}
    )
