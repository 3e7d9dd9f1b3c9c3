"""Behaviour that hosted providers document, or that their users report."""

import json

import pytest
from aiohttp import web

from tests.harness.fakes.model import PATHS
from tests.harness.fakes.provider_responses import ENCODERS, ScriptedResponse
from tests.system.turns.common import (
    ORDERS,
    create_record,
    get_mcp_calls,
    parametrize_provider,
    parametrize_stream,
    parse_sse_events,
    post_turn,
)

QUESTION = [{"role": "user", "content": "Hello"}]
EXTRA_CONTENT = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
BINDING_ERROR = ScriptedResponse(
    "messages.1.content.0: Invalid `signature` in `thinking` block. "
    "The block is bound to a different conversation.",
    status=400,
)


def build_call(name, **fields):
    return {
        "id": f"call_{name}",
        "type": "function",
        "function": {"name": name, "arguments": "{}"},
    } | fields


def start_chat_model(start_model, *messages):
    """Start a model that returns `messages` in order, each as one chunk if it streams."""
    model, script = start_model(), list(messages)

    def respond(request):
        message = script.pop(0) if len(script) > 1 else script[0]
        is_streamed = request.json().get("stream")
        body = {
            "choices": [{"delta" if is_streamed else "message": message, "finish_reason": "stop"}]
        }
        if not is_streamed:
            return body
        return web.Response(text=f"data: {json.dumps(body)}\n\n", content_type="text/event-stream")

    model.server.on("/chat/completions", respond)
    return model


@parametrize_stream
@pytest.mark.parametrize(
    "fields",
    [
        {"tool_calls": [build_call("api__orders", **EXTRA_CONTENT), build_call("other")]},
        {"reasoning_content": ""},
        {"reasoning_details": [{"type": "reasoning.encrypted", "data": "c2ln"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
    ],
    ids=["gemini", "deepseek", "openrouter", "mistral"],
)
def test_opaque_state_is_returned_to_provider(api, orders, start_model, fields, stream):
    message = {"role": "assistant", "content": None, "tool_calls": [build_call("api__orders")]}
    model = start_chat_model(start_model, message | fields | {"channel": "a"}, {"content": "Done."})
    post_turn(api, model, ORDERS, stream=stream).raise_for_status()
    assert model.requests[1]["messages"][1] == message | fields


@pytest.mark.parametrize("path", ["/responses", "/messages", "/chat/completions"])
def test_opaque_state_survives_a_client_call_on_each_entry_point(api, start_model, path):
    message = {
        "role": "assistant",
        "content": "Wait.",
        "tool_calls": [build_call("own", **EXTRA_CONTENT)],
    }
    model = start_chat_model(start_model, message, {"content": "Done."})

    def post_messages(*messages, **fields):
        field = "input" if path == "/responses" else "messages"
        body = {"model": model.name, field: [*QUESTION, *messages], **fields}
        return api.post(path, json=body).raise_for_status().json()

    if path == "/responses":
        output = post_messages(tools=[{"type": "function", "name": "own"}])["output"]
        post_messages(
            *output, {"type": "function_call_output", "call_id": "call_own", "output": ""}
        )
    elif path == "/messages":
        response = post_messages(tools=[{"name": "own", "input_schema": {}}], max_tokens=9)
        result = {"type": "tool_result", "tool_use_id": "call_own"}
        post_messages(response, {"role": "user", "content": [result]}, max_tokens=9)
    else:
        [choice] = post_messages(tools=[{"type": "function", "function": {"name": "own"}}])[
            "choices"
        ]
        call_id = choice["message"]["tool_calls"][0]["id"]
        post_messages(choice["message"], {"role": "tool", "tool_call_id": call_id, "content": ""})
    assert model.requests[1]["messages"][1] == message


@parametrize_stream
def test_content_parts_are_split_into_reasoning_and_text(openai_client, start_model, stream):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Add them."}]}
    model = start_chat_model(
        start_model, {"content": [thinking, {"type": "text", "text": "Seven."}]}
    )
    response = openai_client.responses.create(model=model.name, input="Hello", stream=stream)
    response = list(response)[-1].response if stream else response
    assert (response.output[0].summary[0].text, response.output_text) == ("Add them.", "Seven.")


def iter_mutations(value):
    """Yield copies of `value` in which one nested value has another type."""
    yield from (7.5, [[1]], {"key": 1})
    if isinstance(value, dict):
        for name, entry in value.items():
            yield from (value | {name: mutation} for mutation in iter_mutations(entry))
    elif isinstance(value, list):
        for index, entry in enumerate(value):
            for mutation in iter_mutations(entry):
                yield [*value[:index], mutation, *value[index + 1 :]]


@parametrize_provider
def test_response_with_unexpected_types_is_never_a_500(api, start_model, provider):
    model = start_model(provider=provider)
    valid_body, _ = ENCODERS[provider](ScriptedResponse("Hi", [("own", {})], reasoning="Hm."))
    statuses = set()
    for body in iter_mutations(valid_body):
        model.server.on(PATHS[provider], lambda _, body=body: body)
        response = post_turn(api, model, {"type": "function", "name": "own"}, store=False)
        statuses.add(response.status_code)
        if response.status_code != 200:
            assert f"not in the {provider} format" in response.text or "error" in body, body
    assert statuses == {200, 502}


def test_error_in_an_array_keeps_its_cause(api, start_model):
    model, body = start_model(), [{"error": {"message": "Unknown field colour"}}]
    model.server.on("/chat/completions", lambda _: web.json_response(body, status=400))
    response = post_turn(api, model)
    assert (response.status_code, "Unknown field colour" in response.text) == (400, True)


def test_rejected_thinking_blocks_are_dropped_and_later_ones_are_kept(api, orders, start_model):
    model = start_model(
        ScriptedResponse("Hi.", reasoning="Old."),
        BINDING_ERROR,
        ScriptedResponse(calls=[("api__orders", {})], reasoning="New."),
        "Done.",
        provider="anthropic",
    )
    first_id = post_turn(api, model, instructions="Be brief.").json()["id"]

    post_turn(api, model, ORDERS, previous_response_id=first_id).raise_for_status()

    texts = [json.dumps(request) for request in model.requests[1:]]
    assert [("Old." in text, "New." in text) for text in texts] == [
        (True, False),
        (False, False),
        (False, True),
    ]


@pytest.mark.parametrize(("behavior", "request_count"), [("error", 1), (None, 2)])
def test_thinking_recovery_is_bounded_and_optional(api, start_model, behavior, request_count):
    model = start_model(BINDING_ERROR, provider="anthropic")
    block = {"type": "thinking", "thinking": "Old.", "signature": "signed"}
    body = {
        "model": model.name,
        "max_tokens": 9,
        "messages": [*QUESTION, {"role": "assistant", "content": [block]}, *QUESTION],
        "thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": behavior}},
    }
    assert (api.post("/messages", json=body).status_code, len(model.requests)) == (
        400,
        request_count,
    )


def test_later_system_message_is_moved_only_if_model_rejects_it(api, start_model):
    rejection = ScriptedResponse('messages: Unexpected role "system".', status=400)
    model = start_model(rejection, "Hi.", provider="anthropic")
    post_turn(
        api, model, input=[*QUESTION, {"role": "developer", "content": "Late."}]
    ).raise_for_status()
    first_request, second_request = model.requests
    assert (
        [message["role"] for message in first_request["messages"]],
        "system" in first_request,
    ) == (["user", "system"], False)
    assert (len(second_request["messages"]), second_request["system"][0]["text"]) == (1, "Late.")


def test_context_management_is_forwarded_with_its_beta_header(anthropic_client, start_model):
    model = start_model(provider="anthropic")
    block = {"type": "compaction", "content": "Summary.", "encrypted_content": "c2ln"}
    body, _ = ENCODERS["anthropic"](ScriptedResponse("Hi."))
    model.server.on("/v1/messages", lambda _: body | {"content": [block, *body["content"]]})
    edits, betas = {"edits": [{"type": "compact_20260112"}]}, ["compact-2026-01-12", "other"]
    parameters = {"model": model.name, "max_tokens": 9, "context_management": edits, "betas": betas}

    message = anthropic_client.beta.messages.create(messages=QUESTION, **parameters)
    messages = [*QUESTION, {"role": "assistant", "content": message.content}, *QUESTION]
    anthropic_client.beta.messages.create(messages=messages, **parameters)

    assert model.requests[0]["context_management"] == edits
    assert model.server.requests[0].headers["anthropic-beta"] == ",".join(betas)
    assert model.requests[1]["messages"][1]["content"][0] == block


@parametrize_provider
def test_schema_is_converted_for_provider_and_original_validates_arguments(
    api, upstream, start_model, provider
):
    properties = {"$top": {"type": "integer"}, "name": {"type": "string", "pattern": r"^\p{L}+$"}}
    one_of = [{"required": ["$top"]}, {"required": ["name"]}]
    schema = {"type": "object", "properties": properties, "oneOf": one_of}
    create_record(api, "api_connectors", name="find", http_url=upstream.url, parameters=schema)

    def get_schema(request):
        tool = request["tools"][0].get("function", request["tools"][0])
        return tool.get("parameters") or tool["input_schema"]

    def call_tool(request):
        [top_name] = get_schema(request)["properties"].keys() - {"name"}
        arguments = [{top_name: 3}, {"name": "1"}, {top_name: 3, "name": "a"}]
        return ScriptedResponse(calls=[("api__find", entry) for entry in arguments])

    model = start_model(call_tool, "Done.", provider=provider)
    calls = get_mcp_calls(post_turn(api, model, "api__find"))

    assert [call["status"] for call in calls] == ["completed", "failed", "failed"]
    assert json.loads(calls[0]["arguments"]) == {"$top": 3}
    assert b"$top" in upstream.requests[0].body or "$top" in upstream.requests[0].query
    sent_schema, is_anthropic = get_schema(model.requests[0]), provider == "anthropic"
    assert "oneOf" not in sent_schema
    assert ("$top" not in json.dumps(sent_schema)) == is_anthropic
    assert ("pattern" in sent_schema["properties"]["name"]) == is_anthropic


def test_tool_limit_error_mentions_router(api, start_model):
    model = start_model(ScriptedResponse("Invalid 'tools': array too long.", status=400))
    tools = [{"type": "function", "name": f"tool_{index}"} for index in range(129)]
    assert "router: true" in post_turn(api, model, *tools).text


def test_overload_as_first_stream_event_is_retried(api, start_model):
    model = start_model("Hi.", provider="anthropic")
    event = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}

    def fail_once(_):
        model.server.on("/v1/messages", lambda _: ENCODERS["anthropic"](ScriptedResponse("Hi."))[0])
        return web.Response(text=f"data: {json.dumps(event)}\n\n", content_type="text/event-stream")

    model.server.on("/v1/messages", fail_once)
    events = parse_sse_events(post_turn(api, model, stream=True).text)
    assert (events[-1]["type"], len(model.requests)) == ("response.completed", 2)


def test_azure_deployment_url_gets_api_version_and_api_key_header(api, admin, start_model):
    model = start_model(api_key="azure-key-0001")
    model.server.default = lambda _: ENCODERS["openai-chat"](ScriptedResponse("Hi."))[0]
    base_url = f"{model.server.url}/openai/deployments/main"
    path, query = f"/models/{model.name}", "?api-version=2024-10-21"

    assert admin.patch(path, json={"base_url": f"{base_url}{query}&key=1"}).status_code == 422
    admin.patch(path, json={"base_url": base_url + query}).raise_for_status()
    post_turn(api, model).raise_for_status()

    [request] = model.server.requests
    assert request.raw_path == f"/openai/deployments/main/chat/completions{query}"
    assert (request.headers["api-key"], "Authorization" in request.headers) == (
        "azure-key-0001",
        False,
    )
