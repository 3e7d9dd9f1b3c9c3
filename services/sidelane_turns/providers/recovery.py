"""Changes to a conversation that a provider rejected for a cause that the client cannot avoid."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from sidelane_turns.conversation import Item, Prompt, Reasoning, get_role

Recovery = Callable[[Sequence[Item]], Sequence[Item]]

# Anthropic binds a thinking block to everything before it, and state from one provider or
# account is invalid at another.
_REJECTED_STATE = re.compile(
    r"signature|thinking`? (?:block|content)|redacted_thinking|encrypted.content"
    r"|extra_content|reasoning_(?:details|content)|value: 'thinking'",
    re.IGNORECASE,
)
# Only Anthropic's newer models accept a system message inside the conversation.
_REJECTED_SYSTEM_MESSAGE = re.compile(r"role\W+system|system\W+(?:role|message)|\.role\b", re.I)


def find_recovery(prompt: Prompt, error_message: str) -> Recovery | None:
    """Return a change to `prompt.items` that removes the cause in `error_message`."""
    binding = prompt.settings.get("thinking", {}).get("block_binding") or {}
    items = list(prompt.items)
    candidates: list[Recovery] = []
    if _REJECTED_STATE.search(error_message) and binding.get("prefix_mismatch_behavior") != "error":
        candidates.append(partial(_drop_reasoning, len(items)))
    if _REJECTED_SYSTEM_MESSAGE.search(error_message):
        candidates.append(_move_system_messages_first)
    return next((change for change in candidates if change(items) != items), None)


def _drop_reasoning(end_index: int, items: Sequence[Item]) -> Sequence[Item]:
    """Later rounds append reasoning that is valid for the shortened conversation: keep that."""
    retained_items = [item for item in items[:end_index] if not isinstance(item, Reasoning)]
    return [*retained_items, *items[end_index:]]


def _move_system_messages_first(items: Sequence[Item]) -> Sequence[Item]:
    return sorted(items, key=lambda item: get_role(item) not in ("system", "developer"))
