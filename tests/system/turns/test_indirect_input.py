"""`item_reference` and `/responses/compact`, and the untrusted mark across them."""

import json

import pytest
from openai.types.responses import CompactedResponse

from tests.harness.api import create_key_client
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.harness.policies import DENIED, READ, SEND, declare_tools
from tests.system.turns.common import (
    ORDERS,
    ORDERS_CALL,
    VALUES,
    create_record,
    parametrize_provider,
    post_turn,
)
from tests.system.turns.transports import build_references, open_websocket, send_turn

USER = {"role": "user", "content": "Go."}
ADA, BEN = ({"Sidelane-End-User": name} for name in ("ada", "ben"))


class FixedIdCallResponse(ScriptedResponse):
    """As from a server that numbers the calls of each response from zero."""

    def iter_serialized_calls(self):
        for index, (_, name, text) in enumerate(super().iter_serialized_calls()):
            yield f"call_{index}", name, text


def post_input(client, model, items, path="/responses", headers=None, **fields):
    return client.post(path, json={"model": model.name, "input": items, **fields}, headers=headers)


def post_compaction(client, model, items, **fields):
    return post_input(client, model, items, "/responses/compact", **fields)


def get_error(response):
    return response.status_code, response.json()["error"]["param"]


@parametrize_provider
def test_references_equal_the_resent_items(api, orders, start_model, provider):
    model = start_model(ORDERS_CALL, "B-7 is open.", provider=provider)
    first = post_turn(api, model, ORDERS).json()
    [question] = api.get(f"/responses/{first['id']}/input_items").json()["data"]
    references = build_references(first)

    for history in [question, *first["output"]], [{"id": question["id"]}, *references, *references]:
        post_turn(api, model, ORDERS, input=[*history, USER]).raise_for_status()

    assert model.requests[-1] == model.requests[-2]
    assert "B-7" in model.get_tool_results()[0]


def test_recurring_call_id_resolves_only_within_its_response(api, orders, start_model):
    responses = []
    for order in "A-1", "B-2":
        orders.default = lambda _, order=order: {"orders": [order]}
        model = start_model(FixedIdCallResponse(calls=ORDERS_CALL.calls), "Done.")
        responses.append(post_turn(api, model, ORDERS).json())
    assert responses[0]["output"][0]["id"] == responses[1]["output"][0]["id"]

    for response, order in zip(responses, ["A-1", "B-2"], strict=True):
        references = build_references(response)
        post_input(api, model, [USER, *references, USER]).raise_for_status()
        assert order in model.get_tool_results()[0]
    assert get_error(post_input(api, model, [USER, references[0], USER])) == (400, "input[1].id")


def test_reference_opens_only_what_its_owner_may_continue(stack, api, orders, start_model):
    model = start_model(ORDERS_CALL, "Done.")
    owner, other_key = (create_key_client(stack, api, scopes=["call"]) for _ in range(2))
    first = post_input(
        owner, model, "Hi", headers=ADA, tools=[ORDERS], tool_variables=VALUES
    ).json()
    [question] = owner.get(f"/responses/{first['id']}/input_items", headers=ADA).json()["data"]
    strangers = (owner, BEN), (owner, None), (other_key, ADA), (api, BEN), (api, None)

    for reference in *build_references(first), {"id": question["id"]}:
        items = [USER, reference, USER]
        assert post_input(owner, model, items, headers=ADA).status_code == 200
        for client, headers in *strangers, (stack.create_client(), ADA):
            for send in post_input, post_compaction:
                assert get_error(send(client, model, items, headers=headers)) == (
                    404,
                    "input[1].id",
                )
    owner.delete(f"/responses/{first['id']}", headers=ADA).raise_for_status()
    assert post_input(owner, model, build_references(first), headers=ADA).status_code == 404


@pytest.mark.parametrize(
    ("item", "expected_field"),
    [
        ({"type": "item_reference"}, "input[0].id"),
        ({"type": "item_reference", "id": {"$ne": ""}}, "input[0].id"),
        ({"type": "compaction", "encrypted_content": "from-a-provider"}, "input[0]"),
        ({"type": "compaction", "encrypted_content": "sidelane-compaction:e30"}, "input"),
    ],
)
def test_malformed_item_is_rejected(api, start_model, item, expected_field):
    assert get_error(post_input(api, start_model("Hi."), [item])) == (400, expected_field)


@parametrize_provider
def test_compaction_replaces_the_models_items_and_offers_no_tool(
    api, openai_client, orders, start_model, provider
):
    model = start_model(ORDERS_CALL, "Long answer.", "The gist.", "Next.", provider=provider)
    create_record(api, "agents", name="clerk", model=model.name, tools=[ORDERS])
    first = post_turn(api, model, ORDERS).json()

    compacted = openai_client.responses.compact(model="clerk", previous_response_id=first["id"])
    output = compacted.to_dict(warnings=False)["output"]
    post_input(api, model, [*output, USER]).raise_for_status()

    assert isinstance(compacted, CompactedResponse) and compacted.usage.total_tokens
    assert [item["type"] for item in output] == ["message", "compaction"]
    assert "B-7" in str(model.requests[2]) and not model.get_tool_names(2)
    last_request = json.dumps(model.requests[3])
    assert "Hello" in last_request and "The gist." in last_request
    assert "B-7" not in last_request and "Long answer." not in last_request


def test_compaction_is_confined_to_its_end_user(api, start_model):
    model = start_model("Hi.")
    first = post_input(api, model, "Hello", headers=ADA).json()
    fields = {"previous_response_id": first["id"]}
    assert post_compaction(api, model, [], headers=BEN, **fields).status_code == 404
    output = post_compaction(api, model, [], headers=ADA, **fields).json()["output"]
    assert get_error(post_input(api, model, output, headers=BEN)) == (400, "input[1]")
    assert post_input(api, model, output, headers=ADA).status_code == 200


def test_compaction_needs_a_complete_summary_and_a_budget(stack, api, start_model):
    assert post_compaction(api, start_model(""), "Hi").status_code == 502
    assert (
        post_compaction(
            api, start_model(ScriptedResponse("Th", is_truncated=True)), "Hi"
        ).status_code
        == 502
    )
    model, client = (
        start_model("Gist."),
        create_key_client(stack, api, policy={"tokens_per_day": 1}),
    )
    assert get_error(post_compaction(api, model, "Hi", stream=True)) == (400, "stream")
    assert post_compaction(client, model, "Hi").status_code == 200
    assert post_compaction(client, model, "Hi").json()["error"]["code"] == "budget_exceeded"


@pytest.mark.parametrize("first_tool", [READ, SEND])
def test_untrusted_mark_survives_every_indirect_history(
    stack, api, upstream, start_model, first_tool
):
    declare_tools(api, upstream)
    model, tools = start_model("Gist."), [{"type": "tool", "name": name} for name in (READ, SEND)]

    def run_turn(tool, send, **fields):
        model.script = [build_tool_call_response(tool), "Done."]
        return send(tools=tools, **fields)

    def send_http(client=api, **fields):
        body = {"model": model.name, "input": "Hello", **fields}
        return client.post("/responses", json=body).raise_for_status().json()

    def check_mark(send=send_http, **fields):
        response = run_turn(SEND, send, **fields)
        assert (DENIED in model.get_tool_results()[-1]) == (first_tool == READ)
        return response

    first = run_turn(first_tool, send_http)
    # The reply alone is too short to be recognised by its content.
    history = [USER, build_references(first)[-1], USER]
    check_mark(input=history, client=create_key_client(stack, api, scopes=["call", "read"]))
    check_mark(previous_response_id=check_mark(input=history)["id"])
    for fields in (
        {"items": [], "previous_response_id": first["id"]},
        {"items": history},
        {"items": [USER, *first["output"]]},
    ):
        output = post_compaction(api, model, **fields).json()["output"]
        output = post_compaction(api, model, output).json()["output"]
        check_mark(previous_response_id=check_mark(input=[*output, USER])["id"])
    with open_websocket(stack, api.key) as websocket:

        def send_websocket(**fields):
            return send_turn(websocket, model, store=False, **fields)["response"]

        check_mark(send_websocket, previous_response_id=run_turn(first_tool, send_websocket)["id"])
    run_turn(SEND, send_http, input="An unrelated conversation.")
    assert DENIED not in model.get_tool_results()[-1]
