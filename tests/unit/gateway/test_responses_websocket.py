"""The limits of a `/responses` WebSocket that a system test cannot reach quickly."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from sidelane_contracts.caller import Caller
from sidelane_contracts.turns import TurnCall
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_gateway.relays import responses_websocket, websocket_quota
from sidelane_gateway.relays.unstored_conversation import UnstoredConversation


async def test_connection_is_closed_at_its_time_limit(monkeypatch):
    monkeypatch.setattr(responses_websocket, "_MAX_CONNECTION_SECONDS", 0.01)
    gateway, received, sent = SimpleNamespace(is_stopping=False), asyncio.Queue(), asyncio.Queue()

    await responses_websocket._ResponsesConnection(gateway, "o", {}, received.get, sent.put).serve()

    event = json.loads(sent.get_nowait()["text"])
    assert (event["status"], event["error"]["code"]) == (400, "websocket_connection_limit_reached")
    assert sent.get_nowait() == {"type": "websocket.close", "code": 1000}


async def test_queued_message_over_quota_is_rejected_and_disconnect_releases_quota(monkeypatch):
    monkeypatch.setattr(websocket_quota, "MAX_RETAINED_BYTES", 100)
    gateway, received, sent = SimpleNamespace(is_stopping=False), asyncio.Queue(), asyncio.Queue()
    connection = responses_websocket._ResponsesConnection(gateway, "o", {}, received.get, sent.put)
    handled_sizes, is_blocked = [], asyncio.Event()

    async def handle_message(data):
        handled_sizes.append(len(data))
        if len(data) == 30:
            is_blocked.set()
            await asyncio.Future()

    monkeypatch.setattr(connection, "_handle_message", handle_message)
    for size in (60, 50, 30):
        received.put_nowait({"type": "websocket.receive", "text": "x" * size})
    task = asyncio.create_task(connection.serve())
    await asyncio.wait_for(is_blocked.wait(), 30)

    assert (handled_sizes, json.loads(sent.get_nowait()["text"])["status"]) == ([60, 30], 429)
    quota = websocket_quota.WebSocketQuota("o")
    assert quota.has_capacity(70) and not quota.has_capacity(71)
    received.put_nowait({"type": "websocket.disconnect"})
    await task
    assert quota.has_capacity(100)


def test_unstored_conversations_share_quota_of_their_organisation(monkeypatch):
    monkeypatch.setattr(websocket_quota, "MAX_RETAINED_BYTES", 100)
    conversation = UnstoredConversation("resp_1", "resp_1", None, b" " * 60)
    connections = [
        responses_websocket._ResponsesConnection(None, org, {}, None, None) for org in "aab"
    ]

    for connection in connections * 2:
        connection._replace_conversation(conversation)

    retained = [connection._conversation for connection in connections]
    assert retained == [conversation, None, conversation]
    for connection in connections:
        connection._replace_conversation(None)
    assert websocket_quota.WebSocketQuota("a").has_capacity(100)


def test_unstored_conversation_cannot_outgrow_a_request():
    call = TurnCall(
        caller=Caller(org="o", key="k"), body={"input": "x" * 60}, variables=Variables()
    )
    conversation = UnstoredConversation.from_turn(call, {"id": "resp_1", "output": []}, None)

    assert len(conversation.continue_call(call, 200).body["input"]) == 2
    with pytest.raises(ServiceError, match="larger than 100 bytes"):
        conversation.continue_call(call, 100)
