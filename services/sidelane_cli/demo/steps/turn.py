"""A complete turn: a model calls the orders tool, and never sees the account or the token."""

import json
from collections import deque
from typing import Any

from sidelane_cli.demo.context import DemoContext, DemoSetup
from sidelane_cli.demo.sample_api import SampleRequest
from sidelane_cli.demo.steps.orders import CUSTOMERS, TOOL
from sidelane_contracts.turns import TURN_TIMEOUT_SECONDS

FAKE_MODEL_NAME = "demo_stand_in"

_QUESTION = "Which of my orders are still open?"
_received_bodies: deque[bytes] = deque(maxlen=2)


def prepare_step(setup: DemoSetup) -> None:
    setup.sample.add_route("POST /stand-in/chat/completions", _handle_chat_completion)


def run_step(context: DemoContext) -> None:
    provider_fields = {"provider": "openai-chat", "base_url": f"{context.sample.url}/stand-in"}
    description = "The demo's scripted stand-in. It is not a language model."
    context.upsert_declaration(
        "/models", {"name": FAKE_MODEL_NAME, "description": description, **provider_fields}
    )
    names = [model["name"] for model in context.send_request("GET", "/models")["data"]]
    model = next((name for name in names if name != FAKE_MODEL_NAME), FAKE_MODEL_NAME)
    values = CUSTOMERS["Ada"]
    tools = [{"type": "tool", "name": TOOL}]
    body = {"model": model, "input": _QUESTION, "tools": tools, "tool_variables": values}

    context.print_heading("A whole turn for Ada")
    scripted = "a scripted stand-in, not a language model. docs/guides/models.md adds one."
    context.print_line("The model", scripted if model == FAKE_MODEL_NAME else model)
    context.print_line("Ada asked", _QUESTION)
    response = context.api.post("/responses", json=body, timeout=TURN_TIMEOUT_SECONDS).json()
    if response.get("error"):
        context.print_line("The turn failed", response["error"]["message"])
        return
    for item in response["output"]:
        _show_item(context, item)
    if details := response["incomplete_details"]:
        context.print_line("The turn is incomplete", details["reason"])
    if _received_bodies:
        leak_count = sum(
            value.encode() in request_body
            for value in values.values()
            for request_body in _received_bodies
        )
        context.print_line(
            "Values that it saw", f"{leak_count}, in {len(_received_bodies)} requests"
        )
    context.suggest_post("/responses", body)


def _show_item(context: DemoContext, item: dict[str, Any]) -> None:
    if item["type"] == "mcp_call":
        context.print_line("The model called", f"{item['name']} {item['arguments']}")
        context.print_line("It was given", item.get("output") or item["error"]["content"])
    elif item["type"] == "message":
        context.print_line(
            "It answered", " ".join(part.get("text", "") for part in item["content"])
        )


def _handle_chat_completion(request: SampleRequest) -> tuple[int, object]:
    """Act as a model: call the orders tool if `request` lists it, then summarise its result."""
    _received_bodies.append(request.body)
    request_body = json.loads(request.body)
    last_message = request_body["messages"][-1]
    message: dict[str, Any] = {"content": f"I am a scripted stand-in, and only know {TOOL}."}
    if last_message["role"] == "tool":
        message = {"content": _summarize_orders(last_message["content"])}
    elif any(tool["function"]["name"] == TOOL for tool in request_body.get("tools", ())):
        function = {"name": TOOL, "arguments": '{"status": "open"}'}
        message = {"tool_calls": [{"type": "function", "function": function}]}
    return 200, {"choices": [{"message": message, "finish_reason": "stop"}]}


def _summarize_orders(result: str) -> str:
    if result.startswith("Error:"):
        return result
    return f"Still open: {', '.join(order['item'] for order in json.loads(result)['orders'])}."
