"""One handler that is a REST API, an MCP server and a model, with responses of a requested size."""

import json
import random
import re
from functools import cache

from tests.benchmarks.mcp_call import VERSION
from tests.benchmarks.upstream import encode_response
from tests.harness.fakes.provider_responses import ScriptedResponse, encode_openai_response

ANSWER = "The answer."
WORDS = [
    *("invoice", "refund", "shipment", "customer", "warehouse", "pallet", "contract", "ticket"),
    *("Zürich", "東京", "naïve", "🙂", "50%", "a&b", "C:\\temp", "<b>bold</b>", '"quoted"'),
    *("line\nbreak", "https://example.com/a%20b?c=d&amp;e", "account"),
]
_MODEL_DIRECTIVE = re.compile(rb"calls=(\d+) deltas=(\d+)")


def build_text(seed, word_count):
    return " ".join(random.Random(seed).choices(WORDS, k=word_count))


@cache
def build_rows(count):
    """Return nested records with escapes, text outside ASCII and no repeated id or sentence."""
    return [
        {
            "id": f"{random.Random(index).getrandbits(96):024x}",
            "total": index * 7 % 1000 + 0.25,
            "is_open": index % 3 == 0,
            "owner": {"name": f"User {index}", "tags": WORDS[index % 3 : 3], "manager": None},
            "note": build_text(index, 30),
        }
        for index in range(count)
    ]


def build_model_prompt(call_count=0, delta_count=0):
    """Return input for which the model calls its first tool, or streams that many deltas."""
    return f"calls={call_count} deltas={delta_count}"


def handle_request(target, headers, body):
    match target.partition(b"?")[0].split(b"/")[1:]:
        case [b"rows", count]:
            return b'{"rows":%b}' % _encode_rows(int(count))
        case [b"echo", count]:
            return b'{"rows":%b,"token":"%b"}' % (_encode_rows(int(count)), headers[b"x-token"])
        case [b"mcp", count]:
            return _handle_mcp_request(int(count), json.loads(body))
        case [b"model", *_]:
            return _handle_model_request(body)
    return b'{"rows":[],"received_bytes":%d}' % len(body)


@cache
def _encode_rows(count):
    return json.dumps(build_rows(count), ensure_ascii=False).encode()


def _handle_mcp_request(count, request):
    if "id" not in request:
        return encode_response(b"", 202)
    result = _encode_mcp_result(request["method"], count)
    return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (json.dumps(request["id"]).encode(), result)


@cache
def _encode_mcp_result(method, count):
    rows = build_rows(count)
    match method:
        case "tools/list":
            result = {"tools": [{"name": "rows", "inputSchema": {"type": "object"}}]}
        case "tools/call":
            content = [{"type": "text", "text": _encode_rows(count).decode()}]
            result = {"content": content, "structuredContent": {"rows": rows}}
        case "resources/list":
            result = {
                "resources": [
                    {"uri": f"rows://{row['id']}", "name": row["id"], "description": row["note"]}
                    for row in rows
                ]
            }
        case "resources/read":
            result = {"contents": [{"uri": "rows://all", "text": _encode_rows(count).decode()}]}
        case "prompts/get":
            blocks = ({"type": "text", "text": row["note"]} for row in rows)
            result = {"messages": [{"role": "user", "content": block} for block in blocks]}
        case _:
            capabilities = {"tools": {}, "resources": {}, "prompts": {}}
            result = {"supportedVersions": [VERSION], "capabilities": capabilities}
    caching = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    return json.dumps(caching | result).encode()


def _handle_model_request(body):
    directive = _MODEL_DIRECTIVE.search(body)
    call_count, delta_count = map(int, directive.groups()) if directive else (0, 0)
    if delta_count:
        return _encode_stream(delta_count)
    response = ScriptedResponse(ANSWER)
    if call_count and b"function_call_output" not in body:
        response = ScriptedResponse(calls=[(json.loads(body)["tools"][0]["name"], {})] * call_count)
    return json.dumps(encode_openai_response(response)[0]).encode()


@cache
def _encode_stream(delta_count):
    _, events = encode_openai_response(ScriptedResponse("Word, " * delta_count + ANSWER))
    lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return encode_response("".join(lines).encode(), content_type=b"text/event-stream")
