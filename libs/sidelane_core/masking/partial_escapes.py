"""Matches a secret that is adjacent to a partial escape sequence.

In `%4` + `1st%2Ftoken`, `%41` is decoded like any escape, so the result no longer contains the
first character of the secret. The same applies to a secret that ends in `\\` or `%`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from sidelane_core.masking.escapes import EscapeLayer, iter_unescaped_layers

# Upper bounds of what an adjacent escape can consume at the start and at the end of a form.
_UNSTABLE_PREFIX = re.compile(
    r"""(?:[#\w]{0,32};)?[uxU]?[0-9a-fA-F]{0,8}(?:%\w\w|\\u\w{4}){0,3}[\\/"'nrt]?"""
)
_UNSTABLE_SUFFIX = re.compile(r"(?:[\\%&][#\w]*)+\Z")
_MAX_ESCAPE_LENGTH = 34


def get_stable_substring(form: str) -> str:
    """Return the substring of `form` that no adjacent escape can change. It may be empty."""
    start = _UNSTABLE_PREFIX.match(form)
    end = _UNSTABLE_SUFFIX.search(form, max(0, len(form) - _MAX_ESCAPE_LENGTH))
    return form[start.end() if start else 0 : end.start() if end else None]


class PartialEscapeIndex:
    """Indexes every split of a text's escapes into a prefix and a suffix."""

    def __init__(self) -> None:
        self._prefixes_by_suffix: dict[str, set[str]] = defaultdict(set)
        self._suffixes_by_prefix: dict[str, set[str]] = defaultdict(set)
        self._max_escape_length = 0

    def add_escapes(self, layer: EscapeLayer, text: str) -> None:
        for escape in layer.find_escapes(text):
            self._max_escape_length = max(self._max_escape_length, len(escape))
            for split_index in range(1, len(escape)):
                self._prefixes_by_suffix[escape[split_index:]].add(escape[:split_index])
                self._suffixes_by_prefix[escape[:split_index]].add(escape[split_index:])

    def iter_misdecodings(
        self, form: str, layers: tuple[EscapeLayer, ...]
    ) -> Iterator[tuple[str, bool]]:
        """Yield each misdecoding of `form`, and whether its last character is outside the match."""
        prefixes, suffixes = {""}, {""}
        for size in range(1, min(len(form), self._max_escape_length)):
            prefixes.update(self._prefixes_by_suffix.get(form[:size], ()))
            suffixes.update(self._suffixes_by_prefix.get(form[-size:], ()))
        for prefix, suffix in product(prefixes, suffixes):
            if prefix or suffix:
                for _, decoded_text in iter_unescaped_layers(prefix + form + suffix, layers):
                    yield decoded_text, bool(suffix)
