"""Carries the untrusted mark from one turn of a conversation to the next.

A chain of stored responses has one conversation id. A client that resends the history has none, so
each call and message of an untrusted turn is marked too, by a fingerprint of its content.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from sidelane_contracts.caller import Caller
from sidelane_runtime.mongo.database import Store
from sidelane_tools.policies.untrusted_marks import NAMED_CONVERSATION_TTL, UntrustedMarks
from sidelane_turns.conversation import (
    ChatMessage,
    Item,
    ModelToolCall,
    ModelToolResult,
    Text,
    TurnEvent,
    parse_arguments,
)

# A shorter reply, such as "Done.", also occurs in unrelated conversations.
_MIN_DISTINCTIVE_CHARS = 64
# The newest items are enough, since every turn of an untrusted conversation marks its own.
_MAX_FINGERPRINTS = 1000


class HistoryMarker:
    """For one turn. `caller.conversations` must include the id of its chain."""

    def __init__(self, store: Store, caller: Caller, retention_days: float) -> None:
        self._marks, self._caller = UntrustedMarks(store), caller
        # The mark must outlive the stored response.
        self._ttl = max(NAMED_CONVERSATION_TTL, timedelta(days=retention_days + 1))
        self._user_text = self._reply_text = ""
        self._calls: dict[str, ModelToolCall] = {}
        self._is_untrusted = False

    async def inherit_mark(self, input_items: Sequence[Item]) -> None:
        """Mark the turn's conversations if one of them, or one of `input_items`, is marked."""
        fingerprints = list(self._iter_fingerprints(input_items))[-_MAX_FINGERPRINTS:]
        if await self._marks.has_mark([*self._caller.conversations, *fingerprints]):
            self._is_untrusted = True
            await self._marks.add_marks(self._caller.org, self._caller.conversations, self._ttl)

    async def record_event(self, event: TurnEvent) -> None:
        """Mark the item that `event` completes. Await this before the client receives `event`."""
        if fingerprints := list(self._iter_fingerprints([event])):
            if isinstance(event, ChatMessage):
                # A client may resend all text of a turn as one message.
                self._reply_text += "".join(_iter_texts(event))
                fingerprints.append(self._fingerprint_text(self._reply_text))
            self._is_untrusted = self._is_untrusted or await self._marks.is_untrusted(self._caller)
            if self._is_untrusted:
                ids = {*self._caller.conversations, *fingerprints}
                await self._marks.add_marks(self._caller.org, ids, self._ttl)

    def _iter_fingerprints(self, items: Iterable[TurnEvent]) -> Iterator[str]:
        derive_id = self._caller.derive_conversation_id
        for item in items:
            if isinstance(item, ModelToolCall):
                self._calls[item.id] = item
                if not item.is_server_side:
                    yield derive_id("call", item.id, _canonicalize_arguments(item))
            elif isinstance(item, ModelToolResult):
                call = self._calls.pop(item.call_id, None)
                if call and call.is_server_side:
                    yield derive_id("call", call.id, _canonicalize_arguments(call))
            elif isinstance(item, ChatMessage) and item.role in ("user", "assistant"):
                if item.role == "user":
                    self._user_text = "".join(_iter_texts(item))
                else:
                    yield from map(self._fingerprint_text, _iter_texts(item))

    def _fingerprint_text(self, text: str) -> str:
        user_text = "" if len(text) >= _MIN_DISTINCTIVE_CHARS else self._user_text
        return self._caller.derive_conversation_id("text", text, user_text)


def _iter_texts(message: ChatMessage) -> Iterator[str]:
    """Yield each text without whitespace, which clients trim and insert between messages."""
    texts = ("".join(part.text.split()) for part in message.parts if isinstance(part, Text))
    return filter(None, texts)


def _canonicalize_arguments(call: ModelToolCall) -> str:
    return json.dumps([call.name, parse_arguments(call.arguments) or {}], sort_keys=True)
