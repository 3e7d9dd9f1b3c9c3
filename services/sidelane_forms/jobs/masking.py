"""Masks secrets in a job's streamed output."""

import json
import re
from collections.abc import Collection

from sidelane_core.masking.encodings import MIN_SECRET_LENGTH
from sidelane_core.masking.stream import StreamMasker
from sidelane_core.masking.words import MASK, MIN_WORD_LENGTH
from sidelane_forms.js_values import JsonValue

_MAX_BUFFERED_LINE_CHARS = 128 * 1024


class OutputMasker:
    """Extends `StreamMasker` to passwords of any length; from 4 characters, inside words too."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._long_secret_masker = StreamMasker(secrets)
        short_secrets = [
            secret for secret in secrets if secret.strip() and len(secret) < MIN_SECRET_LENGTH
        ]
        short_secrets.sort(key=len, reverse=True)
        # MASK comes first, so that a password such as `secret` does not match inside it.
        patterns = [re.escape(MASK), *map(_build_pattern, short_secrets)]
        self._short_secret_pattern = re.compile("|".join(patterns)) if short_secrets else None
        self._buffer = ""

    def feed(self, chunk: str) -> str:
        text = self._long_secret_masker.feed(chunk)
        if self._short_secret_pattern is None:
            return text
        text = self._buffer + text
        split_index = text.rfind("\n") + 1
        if len(text) - split_index > _MAX_BUFFERED_LINE_CHARS:
            split_index = len(text) - 1024
            matches = self._short_secret_pattern.finditer(text, split_index - 1024)
            split_index = next(
                (match.start() for match in matches if match.start() < split_index < match.end()),
                split_index,
            )
        self._buffer = text[split_index:]
        return self._short_secret_pattern.sub(MASK, text[:split_index])

    def flush(self) -> str:
        text, self._buffer = self._buffer + self._long_secret_masker.flush(), ""
        return self._short_secret_pattern.sub(MASK, text) if self._short_secret_pattern else text


def mask_strings(value: JsonValue, secrets: Collection[str]) -> JsonValue:
    """Mask `secrets` in each string of `value`, as in a job's output."""
    if isinstance(value, dict):
        return {key: mask_strings(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_strings(item, secrets) for item in value]
    if not isinstance(value, str):
        return value
    masker = OutputMasker(secrets)
    return masker.feed(value) + masker.flush()


def _build_pattern(secret: str) -> str:
    encodings = {secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    alternation = "|".join(map(re.escape, sorted(encodings, key=len, reverse=True)))
    # Masking a very short secret inside every word would reveal its characters.
    return alternation if len(secret) >= MIN_WORD_LENGTH else rf"(?<!\w)(?:{alternation})(?!\w)"
