"""Opaque state that a Chat Completions provider attaches to a message or to its tool calls.

It travels as the signature of a `Reasoning` item that precedes the calls, which every entry
point returns to its client and accepts again.
"""

import re
from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any

from pydantic import BaseModel

from sidelane_turns.conversation import Json
from sidelane_turns.opaque_state import decode_state, encode_state
from sidelane_turns.reasoning_signatures import tag_signature, untag_signature

REASONING_FIELDS = ("reasoning_content", "reasoning")
# Servers also add informational fields to a message, and reject those in a request.
_STATE_FIELD = re.compile(
    r"extra_content|reasoning_details|thinking_blocks|provider_specific_fields"
    r"|\w*(?:signature|encrypted|opaque)\w*",
    re.IGNORECASE,
)
_STANDARD_MESSAGE_FIELDS = frozenset(
    {"role", "content", "refusal", "tool_calls", *REASONING_FIELDS}
)
_STANDARD_CALL_FIELDS = frozenset({"id", "index", "type", "function"})
# The text field of each type of `reasoning_details` entry that is streamed in fragments.
_FRAGMENTED_DETAILS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class ChatState(BaseModel):
    message: Json = {}
    # In the order of the message's tool calls.
    calls: list[Json] = []


def build_state_signature(message: Json, calls: list[Json]) -> str | None:
    if not message and not any(calls):
        return None
    return tag_signature("chat-state", encode_state({"message": message, "calls": calls}))


def parse_chat_state(signature: str | None) -> ChatState | None:
    if (encoded := untag_signature("chat-state", signature)) is None:
        return None
    state = decode_state(encoded, ChatState.model_validate_json)
    empty_reasoning = {name: "" for name in REASONING_FIELDS if name in state.message}
    return ChatState(
        message=select_message_state(state.message) | empty_reasoning,
        calls=[select_call_state(call) for call in state.calls],
    )


def select_message_state(message: Json) -> Json:
    return {
        name: value
        for name, value in message.items()
        if name not in _STANDARD_MESSAGE_FIELDS and value and _STATE_FIELD.fullmatch(name)
    }


def select_call_state(call: Json) -> Json:
    return {
        name: value
        for name, value in call.items()
        if name not in _STANDARD_CALL_FIELDS and value is not None
    }


def merge_fragments(fragments: Sequence[Json]) -> Json:
    """Merge the values that each field has in the chunks of a stream."""
    values_by_name: dict[str, list[Any]] = {}
    for fragment in fragments:
        for name, value in fragment.items():
            values_by_name.setdefault(name, []).append(value)
    return {name: _merge_values(values) for name, values in values_by_name.items()}


def _merge_values(values: list[Any]) -> Any:
    # Some servers repeat the complete value in each chunk.
    if all(value == values[0] for value in values):
        return values[0]
    if all(isinstance(value, str) for value in values):
        return "".join(values)
    if all(isinstance(value, dict) for value in values):
        return merge_fragments(values)
    if all(isinstance(value, list) for value in values):
        return _merge_entries(list(chain.from_iterable(values)))
    return values[-1]


def _merge_entries(entries: list[Any]) -> list[Any]:
    merged_entries: list[Any] = []
    for key, group in groupby(entries, _get_fragment_key):
        fragments = list(group)
        if key is None:
            merged_entries += fragments
            continue
        text_field = _FRAGMENTED_DETAILS[key[0]]
        fields = {name: value for entry in fragments for name, value in entry.items() if value}
        text = "".join(entry.get(text_field) or "" for entry in fragments)
        merged_entries.append(fragments[0] | fields | {text_field: text})
    return merged_entries


def _get_fragment_key(entry: Any) -> tuple[str, Any] | None:
    if isinstance(entry, dict) and entry.get("type") in _FRAGMENTED_DETAILS:
        return entry["type"], entry.get("index")
    return None
