"""Decodes escapes one layer at a time, and maps offsets back to the original text.

An encoder may escape any subset of a secret's characters, so its encodings cannot be enumerated.
The text is unescaped instead, and searched again after every layer.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from html.entities import html5
from itertools import accumulate
from typing import NamedTuple

Span = tuple[int, int]

_HEX = "[0-9a-fA-F]"
_CONTINUATION_BYTE = f"%[89abAB]{_HEX}"
_CONTROL_CHARACTERS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
# Bounds the CPU time for text that decodes to further escapes at every pass.
_MAX_NESTING = 4
# Escapes per batch. It bounds memory: a piece needs about 30 times the size of its escape.
_BATCH_SIZE = 100_000


class EscapeLayer(NamedTuple):
    """One escape syntax. `pattern` starts with the literal `marker`, which `re` finds quickly."""

    marker: str
    pattern: re.Pattern[str]
    decode: Callable[[str], str]

    def unescape_text(self, text: str) -> str:
        if len(text) > _BATCH_SIZE:
            return "".join(
                ["".join(self._decode_pieces(pieces)) for pieces in self._split_batches(text)]
            )
        pieces = self.pattern.split(text)
        return text if len(pieces) == 1 else "".join(self._decode_pieces(pieces))

    def find_escapes(self, text: str) -> set[str]:
        return set().union(*(set(pieces[1::2]) for pieces in self._split_batches(text)))

    def map_spans_to_source(self, text: str, spans: list[Span]) -> list[Span]:
        """Map `spans` of the decoded text to spans of `text` that cover complete escapes."""
        # The offsets of the first and last character of each span, in descending order.
        pending_offsets = sorted(
            {offset for start, end in spans for offset in (start, end - 1)}, reverse=True
        )
        source_spans: dict[int, Span] = {}
        source_offsets = decoded_offsets = [0]
        for pieces in self._split_batches(text):
            source_offsets = list(accumulate(map(len, pieces), initial=source_offsets[-1]))
            decoded_offsets = list(
                accumulate(map(len, self._decode_pieces(pieces)), initial=decoded_offsets[-1])
            )
            while pending_offsets and pending_offsets[-1] < decoded_offsets[-1]:
                offset = pending_offsets.pop()
                index = bisect_right(decoded_offsets, offset) - 1
                literal = source_offsets[index] + offset - decoded_offsets[index]
                source_spans[offset] = (
                    (source_offsets[index], source_offsets[index + 1])
                    if index % 2
                    else (literal, literal + 1)
                )
            if not pending_offsets:
                break
        return [(source_spans[start][0], source_spans[end - 1][1]) for start, end in spans]

    def _split_batches(self, text: str) -> Iterator[list[str]]:
        """Split `text` into batches of pieces that alternate between literal text and escapes."""
        while len(pieces := self.pattern.split(text, _BATCH_SIZE)) > 2 * _BATCH_SIZE:
            text = pieces.pop()
            yield pieces
        yield pieces

    def _decode_pieces(self, pieces: list[str]) -> list[str]:
        escapes = pieces[1::2]
        decoded_escapes = {escape: self.decode(escape) for escape in set(escapes)}
        pieces[1::2] = map(decoded_escapes.__getitem__, escapes)
        return pieces


def iter_unescaped_layers(
    text: str, layers: tuple[EscapeLayer, ...]
) -> Iterator[tuple[EscapeLayer, str]]:
    """Yield each layer that changes `text`, with the result. Earlier `layers` take priority."""
    remaining_passes = [_MAX_NESTING] * len(layers)
    while True:
        for index, layer in enumerate(layers):
            if remaining_passes[index] and layer.marker in text:
                decoded_text = layer.unescape_text(text)
                if len(decoded_text) < len(text):
                    break
        else:
            return
        remaining_passes[index] -= 1
        # Decoding may expose escapes of an earlier layer that has no remaining passes.
        remaining_passes[:index] = [pass_count or 1 for pass_count in remaining_passes[:index]]
        text = decoded_text
        yield layer, text


def _decode_code_point(number: int, escape: str) -> str:
    return chr(number) if number <= 0x10FFFF else escape


def _decode_backslash(escape: str) -> str:
    if len(escape) == 2:
        return _CONTROL_CHARACTERS.get(escape[1], escape[1])
    if len(escape) == 12:
        return bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be")
    return _decode_code_point(int(escape[2:], 16), escape)


def _decode_percent(escape: str) -> str:
    raw = bytes.fromhex(escape.replace("%", ""))
    return raw.decode("latin-1" if len(raw) == 1 else "utf-8", "replace")


def _decode_entity(escape: str) -> str:
    if escape[1] != "#":
        return html5.get(escape[1:], escape)
    number = int(escape[3:-1], 16) if escape[2] in "xX" else int(escape[2:-1])
    return _decode_code_point(number, escape)


def _build_layer(marker: str, suffix_pattern: str, decode: Callable[[str], str]) -> EscapeLayer:
    return EscapeLayer(marker, re.compile(f"({re.escape(marker)}(?:{suffix_pattern}))"), decode)


_ENTITIES = _build_layer(
    "&", f"(?:#[0-9]{{1,8}}|#[xX]{_HEX}{{1,8}}|[A-Za-z0-9]{{2,31}});", _decode_entity
)
# Encoders of base64 and hex break their lines at 60, 64 or 76 characters.
_LINE_BREAKS = tuple(
    _build_layer(end, f"(?<=[A-Za-z0-9+/_-]{{60}}{end})", lambda _: "") for end in "\r\n"
)

ALL_LAYERS = (
    _build_layer(
        "\\",
        rf"""[\\/"'bfnrt]|u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"""
        f"|u{_HEX}{{4}}|x{_HEX}{{2}}|U00{_HEX}{{6}}",
        _decode_backslash,
    ),
    _build_layer(
        "%",
        f"[cdCD]{_HEX}{_CONTINUATION_BYTE}|[eE]{_HEX}(?:{_CONTINUATION_BYTE}){{2}}|[fF][0-4](?:{_CONTINUATION_BYTE}){{3}}"
        f"|{_HEX}{{2}}",
        _decode_percent,
    ),
    _ENTITIES,
    *_LINE_BREAKS,
)

# Sufficient for secrets of printable ASCII without quotes. It skips the most common escapes.
TOKEN_LAYERS = (
    _build_layer("\\", rf"[\\/nr]|(?:u00|x)[0-7]{_HEX}", _decode_backslash),
    _build_layer("%", f"[0-7]{_HEX}", _decode_percent),
    _ENTITIES,
    *_LINE_BREAKS,
)
