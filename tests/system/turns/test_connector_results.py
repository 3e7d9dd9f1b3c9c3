"""What a model reads of a connector's response."""

import json

from aiohttp import web

from tests.harness.api import TOKEN
from tests.harness.fakes.model import build_tool_call_response
from tests.system.turns.common import ORDERS_CALL, TASK_TOOLS, post_turn, request_last_task


def test_model_reads_masked_headers_and_whole_items(api, orders, start_model, leaks):
    rows = [{"id": index, "body": "x" * 2000} for index in range(60)]
    orders.default = lambda request: web.json_response(
        rows, headers={"Link": f'<{request.path}?page=2>; rel="next"'}
    )
    model = start_model(ORDERS_CALL, "Done.")
    values = {"account_id": leaks.create_canary("account"), "customer_token": TOKEN}
    post_turn(api, model, "api__orders", values=values)

    body, headers = model.get_tool_results()[0].split("\n\n")
    assert json.loads(body)["result"] == rows[:49]
    assert headers == 'Response headers:\nLink: </v1/accounts/[secret]/orders?page=2>; rel="next"'
    leaks.assert_no_leaks(also={"model": model.received_text})


def test_task_report_has_headers_without_any_variable(api, orders, start_model, leaks):
    tenant = leaks.create_canary("tenant")
    orders.default = lambda request: web.Response(headers={"Location": f"/{tenant}{request.path}"})
    start = build_tool_call_response("core__start_task", tool="api__orders")
    model = start_model(start, request_last_task, "Done.")
    values = {"account_id": "A-10442", "customer_token": TOKEN, "tenant": tenant}
    post_turn(api, model, "api__orders", *TASK_TOOLS, values=values)

    report = json.loads(model.get_tool_results()[-1])
    assert report["response_headers"] == {"Location": "/[secret]/v1/accounts/[secret]/orders"}
