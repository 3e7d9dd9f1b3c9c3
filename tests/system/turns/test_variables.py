"""What a model can and cannot do with call variables."""

import pytest

from tests.harness import wait_until
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.system.turns.common import (
    ORDERS,
    ORDERS_CALL,
    VALUES,
    create_record,
    declare_stock,
    get_mcp_calls,
    get_variables_by_tool,
    parametrize_stream,
    post_turn,
    wait_for_trace,
)


@parametrize_stream
def test_rejected_turn_makes_no_model_request_or_usage_record(api, orders, start_model, stream):
    model = start_model("Hi.")
    response = post_turn(api, model, ORDERS, values={"account_id": "A-10442"}, stream=stream)

    assert response.status_code == 400
    assert response.json() == {
        "error": {
            "message": "api__orders requires customer_token.",
            "type": "invalid_request_error",
            "param": "tool_variables.customer_token",
            "code": "invalid_request",
        }
    }
    assert wait_for_trace(api, response, rejections=1)["model_calls"] == []
    assert (model.requests, orders.requests, api.get("/usage").json()["data"]) == ([], [], [])


@pytest.mark.parametrize(
    "value", [7, "..", "a{b}", "x" * 5000], ids=["type", "dots", "brace", "long"]
)
def test_invalid_variable_is_rejected_before_model_call(api, orders, start_model, value):
    model = start_model("Hi.")
    error = post_turn(api, model, ORDERS, values=VALUES | {"account_id": value}).json()["error"]
    assert (error["param"], model.requests) == ("tool_variables.account_id", [])
    assert "api__orders" in error["message"]


def test_forbidden_tool_is_not_exposed_validated_or_callable(stack, api, orders, start_model):
    declare_stock(api, orders)
    key = create_record(api, "keys", policy={"tools": ["api__stock"]})["key"]
    model = start_model(ORDERS_CALL, "No.")

    response = post_turn(
        stack.create_client(key), model, ORDERS, "api__stock", values={"region": "eu"}
    )

    assert [call["status"] for call in get_mcp_calls(response)] == ["failed"]
    assert (model.get_tool_names(), orders.requests) == (["api__stock"], [])


def test_a_model_cannot_call_a_tool_that_the_request_did_not_offer(api, orders, start_model):
    [call] = get_mcp_calls(post_turn(api, start_model(ORDERS_CALL, "No.")))
    assert (call["status"], orders.requests) == ("failed", [])


def test_model_cannot_access_variables_by_placeholder_or_name(api, orders, start_model):
    orders.default = lambda request: {"status": request.query["status"]}
    attempts = [
        {"status": "{@customer_token}"},
        {"status": "x", "account_id": "A-OTHER", "customer_token": "forged"},
        {"status": "x", "tool_variables": {"account_id": "A-OTHER"}},
    ]
    model = start_model(
        ScriptedResponse(calls=[("api__orders", request) for request in attempts]), "Done."
    )

    get_mcp_calls(post_turn(api, model, ORDERS))

    assert sorted(request.raw_path.partition("?")[2] for request in orders.requests) == [
        "status=%7B%40customer_token%7D",
        "status=x",
        "status=x",
    ]
    assert {request.path for request in orders.requests} == {"/v1/accounts/A-10442/orders"}
    tokens = {request.headers["Authorization"] for request in orders.requests}
    assert tokens == {"Bearer fake-token-for-docs-0001"}
    assert not [value for value in VALUES.values() if value in model.received_text]


def test_trace_and_usage_contain_names_and_counts(stack, api, orders, start_model):
    declare_stock(api, orders)
    model = start_model(ScriptedResponse(calls=[*ORDERS_CALL.calls, ("api__stock", {})]), "Done.")
    response = post_turn(
        api, model, ORDERS, "api__stock", values=VALUES | {"region": "eu", "spare": 1}
    )

    trace = wait_for_trace(api, response, tool_calls=2, model_calls=2, turns=1)
    assert trace["interpretation"]["tool_variables_ignored"] == ["spare"]
    assert get_variables_by_tool(trace) == {"api__orders": sorted(VALUES), "api__stock": ["region"]}

    def has_expected_usage():
        [row] = api.get("/usage", params={"model": model.name}).json()["data"]
        return (row["input_tokens"], row["output_tokens"]) == (22, 14) and row["key"]

    def find_child_spans():
        all_spans = stack.list_spans(trace["trace_id"])
        [outer] = [span for span in all_spans if span.name == "invoke_agent"] or [None]
        return outer and [span for span in all_spans if span.parent_id == outer.span_id]

    wait_until(
        lambda: (
            api.get("/usage", params={"model": model.name}).json()["data"] and has_expected_usage()
        )
    )
    inner = wait_until(find_child_spans)
    assert sorted(span.name for span in inner) == [
        *[f"chat {model.name}"] * 2,
        "execute_tool api__orders",
        "execute_tool api__stock",
    ]
    assert inner[0].attributes["gen_ai.usage.input_tokens"] == 11


def test_large_result_is_masked_then_truncated_with_notice(api, orders, start_model):
    orders.default = lambda _: "x" * 99_990 + VALUES["customer_token"] + "y" * 500
    model = start_model(ORDERS_CALL, "Done.")
    post_turn(api, model, ORDERS)
    [result] = model.get_tool_results()
    assert result.endswith("x[secret]yy\n[Cut: these are the first 100000 of 100498 characters.]")


def test_bound_variables_of_key_apply_to_turns(stack, api, orders, start_model):
    model = start_model(ORDERS_CALL, "Done.")
    key = create_record(api, "keys", tool_variables=VALUES, policy={"models": [model.name]})["key"]
    bound = stack.create_client(key)
    assert post_turn(bound, model, ORDERS, values={"account_id": "A-OTHER"}).status_code == 400
    get_mcp_calls(post_turn(bound, model, ORDERS, values=None))
    assert [request.path for request in orders.requests] == ["/v1/accounts/A-10442/orders"]
