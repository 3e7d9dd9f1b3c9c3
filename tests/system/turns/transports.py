"""Clients for the transports of `/responses` that httpx and the SDK's defaults do not cover."""

import json

from websockets.sync.client import connect

LAST_EVENT_TYPES = ("response.completed", "response.incomplete", "response.failed", "error")


def open_websocket(stack, key, headers=None):
    return connect(
        stack.url.replace("http", "ws", 1) + "/v1/responses",
        additional_headers={"Authorization": f"Bearer {key}", **(headers or {})},
        proxy=None,
        max_size=None,
    )


def receive_last_event(websocket):
    while (event := json.loads(websocket.recv(timeout=30)))["type"] not in LAST_EVENT_TYPES:
        pass
    return event


def send_turn(websocket, model, **fields):
    """Send `response.create`, and return the turn's last event."""
    message = {"type": "response.create", "model": model.name, "input": "Hello", **fields}
    websocket.send(json.dumps(message))
    return receive_last_event(websocket)


def build_references(response):
    return [{"type": "item_reference", "id": item["id"]} for item in response["output"]]
