"""`background: true`, as the OpenAI SDK polls and cancels it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from openai.types.responses import Response

from tests.harness import wait_until
from tests.harness.api import create_key_client
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.system.turns.common import (
    ORDERS,
    ORDERS_CALL,
    VALUES,
    WITH_ORDERS,
    HangingHandler,
    post_turn,
)


def wait_for_response(api, response_id):
    def read_response():
        response = Response.model_validate(api.get(f"/responses/{response_id}").json())
        return response.status not in ("queued", "in_progress") and response

    return wait_until(read_response)


def test_a_background_response_is_a_run_that_is_polled_and_continued(
    api, openai_client, orders, start_model
):
    gate = threading.Event()
    model = start_model(ORDERS_CALL, ScriptedResponse("B-7 is open.", release_event=gate), "Yes.")

    queued = openai_client.responses.create(
        model=model.name, input="Hello", background=True, metadata={"a": "b"}, **WITH_ORDERS
    )
    wait_until(lambda: len(model.requests) == 2)
    running = Response.model_validate(api.get(f"/responses/{queued.id}").json())
    gate.set()
    done = wait_for_response(api, queued.id)

    assert [response.status for response in (queued, running, done)] == [
        "queued",
        "in_progress",
        "completed",
    ]
    for response in queued, running, done:
        assert (response.model, response.metadata, response.background) == (
            model.name,
            {"a": "b"},
            True,
        )
    run = api.get(f"/runs/{queued.id}").json()
    assert (run["status"], run["result"]["id"]) == ("completed", queued.id)
    assert (
        openai_client.responses.cancel(queued.id).output_text == done.output_text == "B-7 is open."
    )
    openai_client.responses.create(model=model.name, input="Sure?", previous_response_id=queued.id)
    assert "B-7" in model.get_tool_results()[0]

    openai_client.responses.delete(queued.id)
    assert api.get(f"/responses/{queued.id}").status_code == 404


def test_missing_variable_is_accepted_and_fails_run_with_same_message(api, orders, start_model):
    model = start_model("Hi.")
    http_response = post_turn(api, model, ORDERS, values={"account_id": "A-1"}, background=True)

    response = wait_for_response(api, http_response.json()["id"])
    expected_message = "api__orders requires customer_token."
    assert (response.status, response.error.message, model.requests) == (
        "failed",
        expected_message,
        [],
    )
    assert api.get(f"/runs/{response.id}").json()["error"]["message"] == expected_message


@pytest.mark.parametrize("final_status", ["completed", "failed", "cancelled"])
def test_variables_are_encrypted_during_run_and_deleted_afterwards(
    stack, api, openai_client, orders, start_model, final_status
):
    gate = threading.Event()
    last = ScriptedResponse("No.", status=400) if final_status == "failed" else "Done."
    model = start_model(ScriptedResponse(calls=ORDERS_CALL.calls, release_event=gate), last)
    run_id = post_turn(api, model, ORDERS, background=True).json()["id"]

    run_document = stack.db.runs.find_one(run_id)
    assert run_document["values"]["sealed"]
    assert not [value for value in VALUES.values() if value in str(run_document)]
    openai_client.responses.cancel(run_id) if final_status == "cancelled" else gate.set()

    assert wait_for_response(api, run_id).status == final_status
    assert "values" not in stack.db.runs.find_one(run_id)


def test_cancelling_stops_the_running_tool(stack, api, openai_client, orders, start_model):
    orders.default = handler = HangingHandler()
    model = start_model(ORDERS_CALL, "Done.")
    run_id = post_turn(api, model, ORDERS, background=True).json()["id"]
    assert handler.started.wait(20)

    assert create_key_client(stack, api).post(f"/responses/{run_id}/cancel").status_code == 404
    assert (
        create_key_client(stack, api, scopes=["read"])
        .post(f"/responses/{run_id}/cancel")
        .status_code
        == 403
    )
    assert [openai_client.responses.cancel(run_id).status for _ in range(2)] == ["cancelled"] * 2
    assert handler.stopped.wait(20)
    [call] = wait_until(lambda: openai_client.responses.retrieve(run_id).output)
    assert (call.status, len(model.requests)) == ("failed", 1)


def test_repeated_idempotency_key_returns_same_run(api, openai_client, orders, start_model):
    model = start_model(ORDERS_CALL, "Done.")
    request = {"model": model.name, "input": "Hello", "background": True, **WITH_ORDERS}
    request["extra_headers"] = {"Idempotency-Key": "one"}

    first = openai_client.responses.create(**request)
    wait_for_response(api, first.id)
    duplicate = openai_client.responses.create(**request)

    assert (duplicate.id, duplicate.output_text, len(orders.requests)) == (first.id, "Done.", 1)
    other_values = {"extra_body": {"tool_variables": VALUES | {"account_id": "A-2"}}}
    for change in {"input": "Other"}, other_values:
        with pytest.raises(openai.ConflictError):
            openai_client.responses.create(**request | change)


@pytest.mark.parametrize(
    ("background", "first", "repeat"),
    [
        (True, {}, {"x-stainless-retry-count": "1"}),
        (False, {"Idempotency-Key": "one"}, {"Idempotency-Key": "one"}),
    ],
    ids=["retry-of-a-background-request", "key-in-the-foreground"],
)
def test_duplicate_that_cannot_be_replayed_is_rejected(
    api, openai_client, orders, start_model, background, first, repeat
):
    model = start_model(*[ORDERS_CALL, "Done."] * 2)
    request = {"model": model.name, "input": "Hello", "background": background, **WITH_ORDERS}
    response = openai_client.responses.create(**request, extra_headers=first)
    with pytest.raises(openai.ConflictError):
        openai_client.responses.create(**request, extra_headers=repeat)
    assert (wait_for_response(api, response.id).status, len(orders.requests)) == ("completed", 1)


@pytest.mark.parametrize("field", [{"store": False}, {"tools": [ORDERS]}])
def test_invalid_background_request_is_rejected_immediately(api, start_model, field):
    body = {"model": start_model("Hi.").name, "input": "Hello", "background": True}
    response = api.post("/responses", json=body | field)
    assert (response.status_code, [response.json()["error"]["param"]]) == (400, list(field))


def test_turn_fails_and_is_not_retried_after_worker_crash(start_stack, start_model):
    stack = start_stack(["gateway", "turns"], {"SIDELANE_RUN_LEASE_SECONDS": "2"})
    api, model = (
        stack.create_client(),
        start_model(ScriptedResponse("Late", release_event=threading.Event()), on=stack),
    )
    run_id = post_turn(api, model, values=None, background=True).json()["id"]
    wait_until(lambda: model.requests)

    stack.kill("turns")
    stack.start("turns")

    wait_until(lambda: api.get(f"/runs/{run_id}").json()["status"] == "failed")
    assert (
        "not repeated" in wait_for_response(api, run_id).error.message,
        len(model.requests),
    ) == (True, 1)


@pytest.mark.parametrize("repeat_count", [1, 10_000], ids=["small", "large"])
def test_deleting_background_response_erases_its_run_data(api, start_model, repeat_count):
    model = start_model("private " * repeat_count)
    queued = post_turn(api, model, background=True, instructions="Be private.").json()
    assert wait_for_response(api, queued["id"]).output_text.startswith("private")

    api.delete(f"/responses/{queued['id']}").raise_for_status()

    run = api.get(f"/runs/{queued['id']}")
    assert run.json()["status"] == "completed" and "private" not in run.text
    assert api.get(f"/responses/{queued['id']}").status_code == 404


def test_cancellation_during_claim_does_not_stop_worker(api, start_model):
    model = start_model(lambda _: "Hi.")

    def start_and_cancel(_):
        run_id = post_turn(api, model, values=None, background=True).json()["id"]
        api.post(f"/runs/{run_id}/cancel").raise_for_status()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(start_and_cancel, range(60)))

    assert (
        wait_for_response(api, post_turn(api, model, background=True).json()["id"]).output_text
        == "Hi."
    )
