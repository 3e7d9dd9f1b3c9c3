"""Masks text, bytes and JSON values."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, Self

from sidelane_core.masking.search import SecretMatcher
from sidelane_core.masking.words import MASK, MIN_WORD_LENGTH


class Masker:
    """Cheap enough to create per call. Each method returns its input if nothing matches."""

    __slots__ = ("search",)

    def __init__(self, secrets: Iterable[str]) -> None:
        self.search = SecretMatcher(secrets)

    @classmethod
    def from_search(cls, search: SecretMatcher) -> Self:
        masker = cls(())
        masker.search = search
        return masker

    def __bool__(self) -> bool:
        return bool(self.search.forms or self.search.words)

    def __repr__(self) -> str:
        return "Masker(...)"

    def exclude_words(self) -> Masker:
        """Return a masker for protocol fields, where a short secret matches by coincidence."""
        return self.from_search(self.search.copy_with_words(None)) if self.search.words else self

    def has_match(self, text: str) -> bool:
        return bool(self) and self.search.has_match(text)

    def mask_text(self, text: str) -> str:
        spans = self.search.find_matches(text) if self else None
        if not spans:
            return text
        unmasked_parts, position = [], 0
        for start, end in spans:
            unmasked_parts.append(text[position:start])
            position = end
        return MASK.join([*unmasked_parts, text[position:]])

    def mask_bytes(self, data: bytes) -> bytes:
        if not self:
            return data
        # Latin-1 preserves every byte, and a secret's UTF-8 decoded as Latin-1 is one of its forms.
        text = data.decode("latin-1")
        masker = self
        if self.search.words and b"\0" in data:
            # A binary file contains every word of one to three bytes by chance.
            masker = self.from_search(self.search.copy_with_words(MIN_WORD_LENGTH))
        masked = masker.mask_text(text)
        return data if masked is text else masked.encode("latin-1")

    def mask_json(self, value: Any) -> Any:
        """Mask keys, strings and numbers at any depth. A masked number becomes a string."""
        if not self:
            return value
        # One search over all the leaves is far cheaper than one for each.
        leaves = list(_collect_leaves(value))
        spans = self.search.find_matches("\0".join(leaves))
        if not spans:
            return value
        ends = list(accumulate(len(leaf) + 1 for leaf in leaves))
        matched_leaves: set[str] = set()
        for start, end in spans:
            matched_leaves.update(
                leaves[bisect_right(ends, start) : bisect_right(ends, end - 1) + 1]
            )
        return _replace_leaves(value, {leaf: self.mask_text(leaf) for leaf in matched_leaves})


def _collect_leaves(value: Any) -> set[str]:
    leaves = set()
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            leaves.add(item)
        elif isinstance(item, dict):
            pending += item
            pending += item.values()
        elif isinstance(item, list | tuple):
            pending += item
        else:
            leaves.add(str(item))
    return leaves


def _replace_leaves(value: Any, masked: dict[str, str]) -> Any:
    """Copy `value` with the leaves in `masked` replaced. Iterative, so depth is unlimited."""
    root = [value]
    pending: list[Any] = [root]
    while pending:
        parent = pending.pop()
        for key, item in parent.items() if isinstance(parent, dict) else enumerate(parent):
            if isinstance(item, dict | list | tuple):
                parent[key] = _mask_keys(item, masked) if isinstance(item, dict) else list(item)
                pending.append(parent[key])
            else:
                parent[key] = masked.get(str(item), item)
    return root[0]


def _mask_keys(entries: dict[Any, Any], masked: dict[str, str]) -> dict[Any, Any]:
    """Mask the keys of `entries`. Colliding keys are numbered, so that no entry is lost."""
    renamed = {}
    collision_counts: Counter[str] | None = None
    for key, item in entries.items():
        name = base_name = masked.get(str(key), key)
        while name != key and (name in renamed or name in entries):
            collision_counts = collision_counts or Counter()
            collision_counts[base_name] += 1
            name = f"{base_name} ({collision_counts[base_name] + 1})"
        renamed[name] = item
    return renamed
