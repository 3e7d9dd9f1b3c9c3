"""The parts of a turn that a Chat Completions message has no field for.

These are the server-side calls, their results and signed reasoning. They are encoded in the id of
the message's first tool call, which every client returns, or else in `TRANSCRIPT_FIELD`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import Field, TypeAdapter

from sidelane_core.errors import make_validation_error
from sidelane_turns.conversation import (
    TRANSCRIPT_MARKER,
    ChatMessage,
    Item,
    ModelToolCall,
    ModelToolResult,
    Reasoning,
    Text,
    join_text,
)
from sidelane_turns.opaque_state import decode_state, encode_state

TRANSCRIPT_FIELD = "sidelane_transcript"
MESSAGE_SEPARATOR = "\n\n"
_ID_SEPARATOR = f"{TRANSCRIPT_MARKER}__"

TranscriptItem = ChatMessage | Reasoning | ModelToolCall | ModelToolResult
_ADAPTER = TypeAdapter(list[Annotated[TranscriptItem, Field(discriminator="kind")]])


def encode_transcript(output: Sequence[Item]) -> str | None:
    """Return None if the message's own fields contain all of `output`."""
    if not any(map(_is_hidden, output)):
        return None
    items = [
        # The client would have to upload every image again with each request.
        replace(item, parts=[Text(join_text(item.parts))])
        if isinstance(item, ModelToolResult)
        else item
        for item in output
        if isinstance(item, TranscriptItem)
    ]
    return encode_state(_ADAPTER.dump_python(items, by_alias=True, exclude_none=True))


def _is_hidden(item: Item) -> bool:
    if isinstance(item, Reasoning):
        return item.signature is not None
    return isinstance(item, ModelToolResult)


def join_call_id(call_id: str, transcript: str) -> str:
    return f"{call_id}{_ID_SEPARATOR}{transcript}"


def split_call_id(public_id: str) -> tuple[str, str]:
    """Return the model's own call id, and the transcript or an empty string."""
    call_id, _, transcript = public_id.partition(_ID_SEPARATOR)
    return call_id, transcript


def restore_transcript(
    transcript: str, text: str, client_calls: Mapping[str, ModelToolCall]
) -> list[Item]:
    """Decode `transcript`, and apply the client's changes to its `text` and its `client_calls`."""
    items: list[Item] = [*decode_state(transcript, _ADAPTER.validate_json)]
    # An application that filters its users' messages by role cannot see into a transcript.
    if any(isinstance(item, ChatMessage) and item.role != "assistant" for item in items):
        raise make_validation_error("messages", "A transcript can contain only assistant messages.")
    is_text_changed = text.strip() != _join_message_texts(items).strip()
    remaining_calls = dict(client_calls)
    restored_items: list[Item] = []
    for item in items:
        if isinstance(item, ModelToolCall) and not item.is_server_side:
            if call := remaining_calls.pop(item.id, None):
                restored_items.append(call)
        elif not (is_text_changed and isinstance(item, ChatMessage)):
            restored_items.append(item)
    if is_text_changed and text:
        # The results of the client's calls must directly follow the round that made them.
        index = 0 if client_calls else len(restored_items)
        restored_items.insert(index, ChatMessage("assistant", [Text(text)]))
    return [*restored_items, *remaining_calls.values()]


def _join_message_texts(items: Iterable[Item]) -> str:
    return MESSAGE_SEPARATOR.join(
        join_text(item.parts) for item in items if isinstance(item, ChatMessage)
    )
