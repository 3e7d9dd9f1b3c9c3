"""Scenarios of turns: each API's history, streams, stored conversations and agents."""

import json

from websockets.sync.client import connect

from tests.benchmarks.growth.calls import ALL_INTERFACES
from tests.benchmarks.growth.declarations import build_connectors
from tests.benchmarks.growth.organization import VARIABLES
from tests.benchmarks.growth.upstream import ANSWER, build_model_prompt, build_text


def prepare_history(org, message_count):
    post_turn = _create_model(org)
    messages = _build_messages(message_count)
    response_id = post_turn("/responses", input=messages).json()["id"]
    references = [
        {"type": "item_reference", "id": f"item_{response_id.removeprefix('resp_')}_{index}"}
        for index in range(message_count)
    ]
    question = {"role": "user", "content": "And now?"}
    return {
        "`/responses`": lambda: post_turn("/responses", input=messages),
        "`/responses`, continued": lambda: post_turn(
            "/responses", input=[question], previous_response_id=response_id
        ),
        "`/responses`, references": lambda: post_turn("/responses", input=[*references, question]),
        "`/responses/compact`": lambda: post_turn(
            "/responses/compact", "compaction", input=messages
        ),
        "`/chat/completions`": lambda: post_turn("/chat/completions", messages=messages),
        "`/messages`": lambda: post_turn("/messages", messages=messages, max_tokens=100),
    }


def prepare_chain(org, turn_count):
    post_turn, response_id = _create_model(org), None
    for index in range(turn_count):
        text = build_text(index, 50)
        response_id = post_turn("/responses", input=text, previous_response_id=response_id).json()[
            "id"
        ]
    return {
        "`/responses`": lambda: post_turn("/responses", input="?", previous_response_id=response_id)
    }


def prepare_stream(org, delta_count):
    post_turn, prompt = _create_model(org), build_model_prompt(delta_count=delta_count)
    messages = [{"role": "user", "content": prompt}]

    def stream_over_websocket():
        url, headers = f"ws{org.url.removeprefix('http')}/responses", org.api.headers
        key_header = {"Authorization": headers["Authorization"]}
        with connect(url, additional_headers=key_header, proxy=None, max_size=None) as connection:
            connection.send(json.dumps({"type": "response.create", "model": "m", "input": prompt}))
            while (event_type := json.loads(connection.recv(60))["type"]) != "response.completed":
                assert event_type not in ("error", "response.failed")

    return {
        "`/responses`": lambda: post_turn("/responses", input=prompt, stream=True),
        "`/responses`, background": lambda: post_turn(
            "/responses", input=prompt, stream=True, background=True
        ),
        "WebSocket": stream_over_websocket,
        "`/chat/completions`": lambda: post_turn(
            "/chat/completions", '"stop"', messages=messages, stream=True
        ),
    }


def prepare_tool_calls(org, call_count, row_count=2):
    post_turn, prompt = _create_model(org), build_model_prompt(call_count)
    tools = [{"type": "tool", "name": org.create_connector(f"/rows/{row_count}")}]
    fields = {"tools": tools, "tool_variables": VARIABLES}
    return {
        "`/responses`": lambda: post_turn("/responses", input=prompt, **fields),
        "`/chat/completions`": lambda: post_turn(
            "/chat/completions", messages=[{"role": "user", "content": prompt}], **fields
        ),
    }


def prepare_tool_result(org, row_count):
    return prepare_tool_calls(org, 1, row_count)


def prepare_agent(org, tool_count):
    _create_model(org)
    connectors = build_connectors(org, tool_count)
    org.apply_entries("api_connectors", connectors)
    org.post_json("/agents", name="a", model="m", tools=[f"api__{c['name']}" for c in connectors])
    arguments = {"input": build_model_prompt(call_count=1)}
    return org.build_calls(ALL_INTERFACES, "agent__a", arguments)


def _create_model(org):
    """Return a function that posts a turn, and asserts that its response has `expected_text`."""
    url = f"{org.stack.upstream_url}/model"
    org.post_json("/models", name="m", provider="openai-responses", base_url=url)

    def post_turn(path, expected_text=ANSWER, **body):
        response = org.api.post(path, json={"model": "m"} | body)
        assert expected_text in response.text, response.text[-1000:]
        return response

    return post_turn


def _build_messages(count):
    roles = "user", "assistant"
    return [{"role": roles[i % 2], "content": build_text(i, 50)} for i in range(count + 1)]
