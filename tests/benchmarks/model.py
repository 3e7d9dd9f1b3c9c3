"""A fake model with no latency, for `bench.start_upstream`."""

import functools
import json

from tests.benchmarks import orders
from tests.benchmarks.upstream import encode_response
from tests.harness.fakes.provider_responses import (
    ScriptedResponse,
    encode_chat_completion,
    encode_openai_response,
)

MARKER = "answered-from-the-orders"
QUESTION = f"Which orders are open for {orders.ACCOUNT}"


def handle_tool_turn(target, headers, body):
    step = _choose_step(body, has_result=b"function_call_output" in body)
    return json.dumps(encode_openai_response(step)[0]).encode()


def handle_chat_tool_turn(target, headers, body):
    step = _choose_step(body, has_result=b"tool_call_id" in body)
    return json.dumps(encode_chat_completion(step)[0]).encode()


def _choose_step(body, has_result):
    """Call the tool, then respond with `MARKER` if `body` contains the tool's result."""
    if has_result:
        return ScriptedResponse(MARKER if orders.MARKER.encode() in body else "The tool failed.")
    tool = json.loads(body)["tools"][0]
    tool = tool.get("function", tool)
    arguments = dict(orders.ARGUMENTS)
    # A peer that cannot hide the account has the model copy it from the question.
    if "account_id" in tool["parameters"]["properties"]:
        arguments["account_id"] = body[body.index(b"acct-") :][:13].decode()
    return ScriptedResponse(calls=[(tool["name"], arguments)])


@functools.cache
def _encode_stream(keep_open):
    events = encode_openai_response(ScriptedResponse("Twenty or so pieces of text. " * 4))[1]
    lines = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]
    http_response = encode_response(b"".join(lines), content_type=b"text/event-stream")
    return http_response.removesuffix(b"".join(lines[-2:])) if keep_open else http_response


def handle_streamed_turn(target, headers, body):
    """Stream the text. If `body` contains "hold", leave the stream open."""
    return _encode_stream(b"hold" in body)


def build_declaration(upstream):
    return {"name": "stand-in", "provider": "openai-responses", "base_url": upstream.url}
