"""The ids that link an approval request, and the resumed call, to the call that was held.

For the approval `apr_X` of the call `C`, they are `apr_X_C` and `apc_X_C`.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from sidelane_turns.conversation import Item, ModelToolCall, ModelToolResult

_DERIVED_ID = re.compile(r"(apr|apc)_([0-9a-f]{25})_(.+)", re.DOTALL)


class HeldCallId(NamedTuple):
    approval_id: str
    call_id: str

    @classmethod
    def parse_id(cls, derived_id: str) -> Self | None:
        match = _DERIVED_ID.fullmatch(derived_id)
        return cls(f"apr_{match[2]}", match[3]) if match else None

    @property
    def request_id(self) -> str:
        return f"{self.approval_id}_{self.call_id}"

    @property
    def resumed_id(self) -> str:
        return "apc" + self.request_id.removeprefix("apr")


def merge_resumed_calls(items: Sequence[Item]) -> list[Item]:
    """Remove each resumed call, and let its result replace that of the original call."""
    merged: list[Item] = []
    call_ids: set[str] = set()
    result_indexes: dict[str, int] = {}
    for item in items:
        if isinstance(item, ModelToolCall):
            held = HeldCallId.parse_id(item.id)
            if held and held.call_id in call_ids:
                continue
            call_ids.add(item.id)
        elif isinstance(item, ModelToolResult):
            held = HeldCallId.parse_id(item.call_id)
            if held and held.call_id in result_indexes:
                merged[result_indexes[held.call_id]] = replace(item, call_id=held.call_id)
                continue
            result_indexes[item.call_id] = len(merged)
        merged.append(item)
    return merged
