"""Masks text that arrives in chunks."""

from collections.abc import Iterable

from sidelane_core.masking.masker import Masker

# The assumed maximum length of one escaped character, when a long word must be split.
_MAX_ESCAPE_EXPANSION = 16
_MIN_LOOKBACK_LENGTH = 4096


class StreamMasker:
    """Buffers only the last, incomplete word and any text that may be the prefix of a secret."""

    __slots__ = ("_buffer", "_lookback_length", "_masker")

    def __init__(self, secrets: Iterable[str]) -> None:
        self._masker = Masker(secrets)
        self._buffer = ""
        max_form_length = max(map(len, self._masker.search.forms), default=0)
        self._lookback_length = max(_MIN_LOOKBACK_LENGTH, max_form_length * _MAX_ESCAPE_EXPANSION)

    def __repr__(self) -> str:
        return "StreamMasker(...)"

    def feed(self, chunk: str) -> str:
        """Append `chunk` and return the masked text that is safe to emit. It may be empty."""
        if not self._masker:
            return chunk
        text = self._buffer + chunk
        split_index = self._find_split_index(text)
        self._buffer = text[split_index:]
        return self._masker.mask_text(text[:split_index])

    def flush(self) -> str:
        """Return the masked buffer at the end of the stream."""
        text, self._buffer = self._buffer, ""
        return self._masker.mask_text(text)

    def _find_split_index(self, text: str) -> int:
        search = self._masker.search
        # No escape contains whitespace, so later input cannot change the text before the last word.
        last_word_start = _find_word_start(text, len(text))
        is_oversized_word = len(text) - last_word_start > 2 * self._lookback_length
        if is_oversized_word:
            split_index = len(text) - self._lookback_length
        else:
            split_index = _find_word_start(
                text, search.find_incomplete_match(text[:last_word_start])
            )
        for start, end in reversed(search.find_matches(text) if split_index else []):
            if start < split_index < end:
                split_index = start if is_oversized_word else _find_word_start(text, start)
        return split_index


def _find_word_start(text: str, position: int) -> int:
    return max(text.rfind(" ", 0, position), text.rfind("\n", 0, position)) + 1
