"""Finds the spans of secrets in a text, under any number of escape layers."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from ahocorasick_rs import BytesAhoCorasick, Implementation

from sidelane_core.masking.encodings import (
    MIN_SECRET_LENGTH,
    SharedEdges,
    add_forms,
    list_word_forms,
)
from sidelane_core.masking.escapes import (
    ALL_LAYERS,
    TOKEN_LAYERS,
    EscapeLayer,
    Span,
    iter_unescaped_layers,
)
from sidelane_core.masking.partial_escapes import PartialEscapeIndex, get_stable_substring
from sidelane_core.masking.schemes import extract_credentials
from sidelane_core.masking.words import MIN_WORD_LENGTH, SECRET_RULE, WordRule, find_words

# From this length, one pass of an automaton is faster than one pass per form.
_LARGE_TEXT_LENGTH = 32 * 1024
_WINDOW_LENGTH = 256 * 1024
_MAX_PROBE_LENGTH = 16
# A shorter probe would match too often in a large text.
_MIN_PROBE_LENGTH = 4
_BASE64_CHARACTER = re.compile(r"[A-Za-z0-9+/_-]")
_BASE64_END = re.compile(r"[A-Za-z0-9+/_-]={0,2}")


class SecretMatcher:
    __slots__ = ("_automaton", "_layers", "_probes", "forms", "words")

    def __init__(self, secrets: Iterable[str]) -> None:
        self.forms: dict[str, SharedEdges] = {}
        self.words: dict[str, WordRule] = {}
        self._layers = TOKEN_LAYERS
        self._probes: dict[str, str] = {}
        self._automaton: tuple[BytesAhoCorasick, list[str]] | None = None
        for secret in secrets:
            for text in (secret, *extract_credentials(secret)) if " " in secret else (secret,):
                if len(text) >= MIN_WORD_LENGTH and not text.isspace():
                    self.add_string(text, SECRET_RULE)

    def __reduce__(self) -> tuple[Callable[..., SecretMatcher], tuple[object, ...]]:
        return _restore_search, (self.forms, self.words, self._layers is ALL_LAYERS)

    def add_string(self, text: str, rule: WordRule) -> None:
        """Add `text` before the first search. `rule` applies below `MIN_SECRET_LENGTH`."""
        if len(text) < MIN_SECRET_LENGTH:
            for form in list_word_forms(text):
                self.words.setdefault(form, rule)
            # The delimiter beside a word may be any escape.
            self._layers = ALL_LAYERS
        elif not add_forms(self.forms, text):
            self._layers = ALL_LAYERS

    def copy_with_words(self, min_length: int | None) -> SecretMatcher:
        """Copy with only the words of at least `min_length` characters; None drops all words."""
        words = {
            word: rule
            for word, rule in self.words.items()
            if min_length is not None and len(word) >= min_length
        }
        return _restore_search(self.forms, words, self._layers is ALL_LAYERS)

    def has_match(self, text: str) -> bool:
        """Return `bool(find_matches(text))`, without unescaping if a form occurs literally."""
        return bool(self._find_spans(text, stops_at_literal=True))

    def find_matches(self, text: str) -> list[Span]:
        """Return the sorted spans of secrets in `text`, with overlapping spans merged."""
        return self._find_spans(text, stops_at_literal=False)

    def _find_spans(self, text: str, *, stops_at_literal: bool) -> list[Span]:
        if len(text) < _LARGE_TEXT_LENGTH:
            spans = self._find_exact_matches(text, self.forms)
        else:
            text = self._replace_non_ascii(text)
            spans = self._find_exact_matches(text, self._find_candidate_forms(text))
        if spans and stops_at_literal:
            return spans
        if self.words:
            spans += find_words(text, self.words)
        decoded_layers: list[tuple[EscapeLayer, str, list[Span]]] = []
        partial_escapes, indexed_count = None, 0
        for layer, decoded_text in iter_unescaped_layers(text, self._layers):
            decoded_layers.append((layer, text, spans))
            text, spans = decoded_text, []
            if candidates := self._find_candidate_forms(text):
                partial_escapes = partial_escapes or PartialEscapeIndex()
                for outer_layer, source_text, _ in decoded_layers[indexed_count:]:
                    partial_escapes.add_escapes(outer_layer, source_text)
                indexed_count = len(decoded_layers)
                spans = self._find_exact_matches(text, candidates) + self._find_misdecoded_matches(
                    text, candidates, partial_escapes
                )
            if self.words:
                spans += find_words(text, self.words)
        for layer, source_text, outer_spans in reversed(decoded_layers):
            spans = (
                outer_spans + layer.map_spans_to_source(source_text, spans)
                if spans
                else outer_spans
            )
        return _merge_spans(spans) if spans else spans

    def find_incomplete_match(self, text: str) -> int:
        """Return the offset of the first match that more input could complete, or `len(text)`."""
        earliest = _find_partial_match_start(text, [*self.forms, *self.words])
        decoded_layers: list[tuple[EscapeLayer, str]] = []
        partial_escapes = PartialEscapeIndex()
        for layer, decoded_text in iter_unescaped_layers(text, self._layers):
            decoded_layers.append((layer, text))
            partial_escapes.add_escapes(layer, text)
            misdecoded = [
                variant
                for form in self.forms
                for variant, _ in partial_escapes.iter_misdecodings(form, self._layers)
            ]
            text, start = (
                decoded_text,
                _find_partial_match_start(decoded_text, [*self.forms, *self.words, *misdecoded]),
            )
            if start < len(text):
                for outer_layer, source_text in reversed(decoded_layers):
                    [(start, _)] = outer_layer.map_spans_to_source(
                        source_text, [(start, start + 1)]
                    )
                earliest = min(earliest, start)
        return earliest

    def _replace_non_ascii(self, text: str) -> str:
        """Replace each character outside ASCII with "?", if no match can contain either.

        Offsets are unchanged. One emoji makes a `str` use four bytes for every character.
        """
        if text.isascii() or self._layers is ALL_LAYERS:
            return text
        if not all(form.isascii() and "?" not in form for form in self.forms):
            return text
        return text.encode("ascii", "replace").decode()

    def _find_exact_matches(self, text: str, forms: Iterable[str]) -> list[Span]:
        spans: list[Span] = []
        for form in forms:
            if form in text:
                spans += _iter_occurrences(text, form, self.forms[form])
        return spans

    def _find_misdecoded_matches(
        self, text: str, forms: list[str], partial_escapes: PartialEscapeIndex
    ) -> list[Span]:
        spans: list[Span] = []
        # Most misdecodings differ only in their first character, so one pass excludes them all.
        occurs = cache(text.__contains__)
        for form in forms:
            for misdecoded, overshoots in set(
                partial_escapes.iter_misdecodings(form, self._layers)
            ):
                if occurs(misdecoded[1:]):
                    edges = False, self.forms[form][1] and not overshoots
                    occurrences = _iter_occurrences(text, misdecoded, edges)
                    spans += [(a, b - overshoots) for a, b in occurrences if b - overshoots > a]
        return spans

    def _find_candidate_forms(self, text: str) -> list[str]:
        """Return the forms whose suffix occurs in `text`. Tokens often share their prefix."""
        if not self._probes:
            self._probes = {
                form: get_stable_substring(form)[-_MAX_PROBE_LENGTH:] for form in self.forms
            }
        if len(text) < _LARGE_TEXT_LENGTH or not self.forms:
            return [form for form, probe in self._probes.items() if probe in text]
        if self._automaton is None:
            forms = [
                form for form, probe in self._probes.items() if len(probe) >= _MIN_PROBE_LENGTH
            ]
            probes = [self._probes[form].encode("utf-8", "surrogatepass") for form in forms]
            self._automaton = BytesAhoCorasick(probes, implementation=Implementation.DFA), forms
        automaton, forms = self._automaton
        candidates = {
            form for form, probe in self._probes.items() if len(probe) < _MIN_PROBE_LENGTH
        }
        for start in range(0, len(text), _WINDOW_LENGTH):
            window = text[start : start + _WINDOW_LENGTH + _MAX_PROBE_LENGTH].encode(
                "utf-8", "surrogatepass"
            )
            matches = automaton.find_matches_as_indexes(window, overlapping=True)
            candidates.update(forms[match[0]] for match in matches)
        return list(candidates)


def _restore_search(
    forms: dict[str, SharedEdges], words: dict[str, WordRule], all_layers: bool
) -> SecretMatcher:
    search = SecretMatcher(())
    search.forms, search.words = forms, words
    search._layers = ALL_LAYERS if all_layers else TOKEN_LAYERS
    return search


def _find_partial_match_start(text: str, forms: Iterable[str]) -> int:
    earliest = len(text)
    for form in forms:
        start = text.find(form[0], max(0, len(text) - len(form) + 1), earliest)
        while start >= 0 and not form.startswith(text[start:]):
            start = text.find(form[0], start + 1, earliest)
        if start >= 0:
            earliest = start
    return earliest


def _iter_occurrences(text: str, form: str, edges: SharedEdges) -> Iterator[Span]:
    shares_first, shares_last = edges
    size = len(form)
    start = text.find(form)
    while start >= 0:
        end = start + size
        # A form such as "abababab" overlaps itself; extend the span by the last overlapping match.
        while (overlap := text.rfind(form, end - size + 1, end + size - 1)) >= 0:
            end = overlap + size
        next_start = text.find(form, end)
        if shares_first and start and _BASE64_CHARACTER.match(text, start - 1):
            start -= 1
        if shares_last and (tail := _BASE64_END.match(text, end)):
            end = tail.end()
        yield start, end
        start = next_start


def _merge_spans(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if not merged or start >= merged[-1][1]:
            merged.append((start, end))
        elif end > merged[-1][1]:
            merged[-1] = (merged[-1][0], end)
    return merged
