import json

from tests.harness.fakes.model import build_tool_call_response
from tests.harness.mcp_calls import register_mcp_server
from tests.harness.mcp_scripted import build_text_result
from tests.system.turns.common import TASK_TOOLS, post_turn, request_last_task

TOOL = "mcp__crm__work"


def test_the_model_gets_text_and_masked_structured_content_without_a_leak(
    api, start_scripted_server, start_model, leaks
):
    crm, token = start_scripted_server(), leaks.create_canary("token")
    crm.on["tools/call"] = lambda request: (
        build_text_result("Found 2 orders.")
        | {"structuredContent": {"orders": [1, 2], "token": request.headers["X-Token"]}}
    )
    variables = {"properties": {"token": {"type": "string", "x-secret": True}}}
    register_mcp_server(api, crm.url, headers={"X-Token": "{@token}"}, call_variables=variables)
    model = start_model(
        build_tool_call_response(TOOL),
        build_tool_call_response("core__start_task", tool=TOOL),
        request_last_task,
        "Done.",
    )

    response = post_turn(api, model, TOOL, *TASK_TOOLS, values={"token": token})

    direct_result, _, task_report = model.get_tool_results()
    assert direct_result == 'Found 2 orders.\n{"orders":[1,2],"token":"[secret]"}'
    assert json.loads(task_report)["result"] == {
        "text": "Found 2 orders.",
        "structured_content": {"orders": [1, 2], "token": "[secret]"},
    }
    leaks.assert_no_leaks(also={"model": model.received_text, "reply": response.text})
