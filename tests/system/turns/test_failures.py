"""Tool failures, model failures and client disconnects."""

import asyncio
import threading

import anthropic
import openai
import pytest
from aiohttp import web

from tests.harness import wait_until
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.system.turns.common import (
    ORDERS,
    ORDERS_CALL,
    VALUES,
    WITH_ORDERS,
    HangingHandler,
    create_record,
    get_mcp_calls,
    parametrize_provider,
    parametrize_stream,
    parse_sse_events,
    post_turn,
)

QUESTION = [{"role": "user", "content": "Hello"}]


@pytest.fixture(params=["openai", "anthropic"])
def sdk_turn(request, openai_client, anthropic_client):
    """Runs a turn with `api__orders` through one SDK, with its default of two retries."""

    def run_turn(model, stream=False, **options):
        parameters = {"model": model.name, "stream": stream, **WITH_ORDERS, **options}
        if request.param == "openai":
            response = openai_client.responses.create(input=QUESTION, **parameters)
        else:
            response = anthropic_client.messages.create(
                messages=QUESTION, max_tokens=99, **parameters
            )
        return list(response) if stream else response

    return run_turn


API_ERRORS = (openai.APIError, anthropic.APIError)


def test_tool_errors_and_invalid_arguments_are_returned_to_model(api, orders, start_model):
    orders.default = lambda _: web.Response(status=500, text="Out of order")
    invalid_calls = [
        ("api__orders", {"status": 7}),
        ("api__orders", '{"status": '),
        ("invented", {}),
    ]
    model = start_model(ScriptedResponse(calls=[*ORDERS_CALL.calls, *invalid_calls]), "Sorry.")

    response = post_turn(api, model, ORDERS)

    assert [call["status"] for call in get_mcp_calls(response)] == ["failed"] * 4
    assert (response.json()["status"], len(orders.requests)) == ("completed", 1)
    causes = ["Out of order", "arguments.status", "not a valid JSON object", "no tool of that name"]
    for cause, result in zip(causes, model.get_tool_results(), strict=True):
        assert result.startswith("Error: ") and cause in result


def test_names_and_schemas_are_normalized_only_for_model(api, upstream, start_model):
    names = ["n" * 64 + "1", "n" * 64 + "2", "a.b", "a_b"]
    schema = {"type": "object", "properties": {"ids": {"type": ["string", "array"]}}}
    for name in names:
        url = f"{upstream.url}/{name}"
        create_record(api, "api_connectors", name=name, http_url=url, parameters=schema)

    def call_all(request):
        return ScriptedResponse(calls=[(tool["function"]["name"], {}) for tool in request["tools"]])

    model = start_model(call_all, "Done.")
    mcp_calls = get_mcp_calls(post_turn(api, model, *(f"api__{name}" for name in names)))

    exposed_names = model.get_tool_names()
    assert len(set(exposed_names)) == 4 and all(
        len(name) <= 64 and "." not in name for name in exposed_names
    )
    assert model.get_tool_names(1) == exposed_names
    for name, call in zip(names, mcp_calls, strict=True):
        assert call["name"] == f"api__{name}" and f'"/{name}"' in call["output"]
    assert (
        model.requests[0]["tools"][0]["function"]["parameters"]["properties"]["ids"]["items"] == {}
    )
    assert api.get("/api_connectors/a_b").json()["parameters"] == schema


def test_a_turn_ends_at_the_limit_on_rounds(api, anthropic_client, orders, start_model):
    model = start_model(ORDERS_CALL)
    response = post_turn(api, model, ORDERS).json()
    assert (response["status"], len(model.requests)) == ("incomplete", 16)
    message = anthropic_client.messages.create(
        model=model.name, messages=QUESTION, max_tokens=999, **WITH_ORDERS
    )
    assert message.stop_reason == "pause_turn"


@parametrize_stream
def test_an_sdk_does_not_retry_once_a_tool_has_run(sdk_turn, orders, start_model, stream):
    model = start_model(
        ORDERS_CALL, ScriptedResponse("Gone wrong", status=404), ORDERS_CALL, "Done."
    )
    with pytest.raises(API_ERRORS, match="Gone wrong Tool calls that had already run: 1"):
        sdk_turn(model, stream)
    assert (len(orders.requests), len(model.requests)) == (1, 2)


def test_an_sdk_may_retry_while_no_tool_has_run(sdk_turn, orders, start_model):
    model = start_model(ScriptedResponse("Slow down", status=429), ORDERS_CALL, "Done.")
    sdk_turn(model)
    assert (len(orders.requests), len(model.requests)) == (1, 3)


def test_retry_after_lost_response_is_rejected_but_new_request_is_accepted(
    sdk_turn, orders, start_model
):
    model = start_model(*[ORDERS_CALL, "Done."] * 3)
    sdk_turn(model)

    with pytest.raises(API_ERRORS, match="retry of a request"):
        sdk_turn(model, extra_headers={"x-stainless-retry-count": "1"})
    assert len(orders.requests) == 1
    sdk_turn(model)
    assert len(orders.requests) == 2


def test_an_sdk_that_times_out_does_not_run_the_tool_again(sdk_turn, orders, start_model):
    def hang_after_tool_call(request):
        return (
            ScriptedResponse("Late", release_event=threading.Event())
            if len(request["messages"]) > 1
            else ORDERS_CALL
        )

    # On a very slow machine, no attempt may get as far as the tool.
    with pytest.raises(API_ERRORS, match=r"retry of a request|timed out"):
        sdk_turn(start_model(hang_after_tool_call), timeout=1)
    assert len(orders.requests) <= 1


@parametrize_provider
def test_interrupted_stream_ends_with_error_event(api, start_model, provider):
    model = start_model(
        ScriptedResponse("Half of an answer", is_stream_interrupted=True), provider=provider
    )
    *_, error, failed = parse_sse_events(post_turn(api, model, stream=True).text)
    assert "was interrupted" in error["error"]["message"]
    assert api.get(f"/responses/{failed['response']['id']}").json()["status"] == "failed"


@pytest.mark.parametrize(
    ("status", "expected_status", "expected_message"),
    [
        (400, 400, "Too long"),
        (401, 502, "api_key"),
        (404, 502, "404"),
        (429, 429, "429"),
        (529, 503, "529"),
    ],
)
def test_provider_error_reports_its_cause(
    api, start_model, status, expected_status, expected_message
):
    response = post_turn(api, start_model(ScriptedResponse("Too long", status=status)), stream=True)
    assert response.status_code == expected_status
    assert expected_message in response.json()["error"]["message"]


def test_non_provider_response_error_mentions_base_url(api, upstream, start_model):
    response = post_turn(api, start_model(base_url=upstream.url))
    assert (response.status_code, "base_url" in response.json()["error"]["message"]) == (502, True)


@pytest.mark.parametrize("path", ["/responses", "/messages"])
def test_gateway_errors_use_the_api_error_format(stack, path):
    response = stack.create_client("sl_wrong").post(path, json={})
    kind = "invalid_request_error" if path == "/responses" else "authentication_error"
    assert (response.status_code, response.json()["error"]["type"]) == (401, kind)


def test_stream_disconnect_cancels_model_request(api, openai_client, start_model):
    model = start_model(ScriptedResponse("A long answer", release_event=threading.Event()))
    with openai_client.responses.create(model=model.name, input="Hello", stream=True) as events:
        response_id = next(events).response.id
        assert (
            next(event for event in events if event.type.endswith("text.delta")).delta == "A long"
        )
    wait_until(lambda: model.disconnect_count)
    wait_until(lambda: api.get(f"/responses/{response_id}").json().get("status") == "cancelled")


@parametrize_stream
async def test_client_disconnect_cancels_running_tool(stack, api, orders, start_model, stream):
    orders.default = handler = HangingHandler()
    model = start_model(ORDERS_CALL, "Done.")
    async with stack.create_async_client(api.key) as client:
        turn_task = asyncio.create_task(post_turn(client, model, ORDERS, stream=stream))
        assert await asyncio.to_thread(handler.started.wait, 20)
        turn_task.cancel()
    assert await asyncio.to_thread(handler.stopped.wait, 20)
    assert len(model.requests) == 1


async def test_concurrent_turns_have_isolated_variables(stack, api, orders, start_model):
    def respond_to_request(request):
        user_message, *rest = request["messages"]
        return (
            "Done."
            if rest
            else build_tool_call_response("api__orders", status=user_message["content"])
        )

    model = start_model(respond_to_request)
    async with stack.create_async_client(api.key) as client:
        await asyncio.gather(
            *(
                post_turn(
                    client, model, ORDERS, input=str(n), values=dict.fromkeys(VALUES, f"v-{n}")
                )
                for n in range(60)
            )
        )
    seen = {
        (request.query["status"], request.headers["Authorization"]) for request in orders.requests
    }
    assert seen == {(str(n), f"Bearer v-{n}") for n in range(60)}


def test_a_stream_whose_service_stops_ends_in_an_error_event(start_stack, start_model):
    stack = start_stack(["gateway", "turns"], {"SIDELANE_DRAIN_SECONDS": "0.1"})
    model = start_model(
        ScriptedResponse("A long answer", release_event=threading.Event()), on=stack
    )
    client = openai.OpenAI(base_url=stack.url, api_key=stack.admin_key, max_retries=0)

    with client, client.responses.create(model=model.name, input="Hello", stream=True) as events:
        next(events)
        stack.stop("turns")
        with pytest.raises(openai.APIError, match="stopped"):
            list(events)
    assert post_turn(stack.create_client(), model).status_code == 503


def test_tool_result_size_limit_does_not_apply_to_model_stream(start_stack, start_model):
    stack = start_stack(["gateway", "turns"], {"SIDELANE_MAX_RESULT_BYTES": "1000"})
    response = post_turn(stack.create_client(), start_model("word " * 500, on=stack), stream=True)
    assert parse_sse_events(response.text)[-1]["type"] == "response.completed"
