"""Estimates a prompt's input tokens, for a provider that cannot count them."""

import math
from collections.abc import Iterator

from pydantic_core import to_json

from sidelane_turns.conversation import (
    ChatMessage,
    ModelToolCall,
    ModelToolResult,
    Prompt,
    Reasoning,
    Text,
)

_BYTES_PER_TOKEN = 4
_TOKENS_PER_ITEM = 4
_TOKENS_PER_MEDIA_PART = 1600


def estimate_input_tokens(prompt: Prompt) -> int:
    return math.ceil(sum(_iter_token_estimates(prompt)))


def _iter_token_estimates(prompt: Prompt) -> Iterator[float]:
    for function in prompt.functions:
        yield _estimate_json([function.name, function.description, function.parameters])
    for item in prompt.items:
        yield _TOKENS_PER_ITEM
        if isinstance(item, ChatMessage | ModelToolResult):
            for part in item.parts:
                yield (
                    _estimate_json(part.text) if isinstance(part, Text) else _TOKENS_PER_MEDIA_PART
                )
        elif isinstance(item, ModelToolCall):
            yield _estimate_json([item.name, item.arguments])
        elif isinstance(item, Reasoning):
            yield _estimate_json(item.text)


def _estimate_json(value: object) -> float:
    return len(to_json(value)) / _BYTES_PER_TOKEN
