"""Whole-word search, for strings so short that they also occur inside unrelated words."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from string import ascii_letters, digits
from typing import NamedTuple

from sidelane_core.masking.escapes import Span

MASK = "[secret]"
MIN_WORD_LENGTH = 4

# ASCII only, since Chinese and Japanese text has no spaces around a quoted value.
ALPHANUMERIC = frozenset(ascii_letters + digits)


class WordRule(NamedTuple):
    """Decides which occurrences of a string count as matches."""

    word_characters: frozenset[str] = ALPHANUMERIC
    # An occurrence that is a proper substring of a match of this pattern is skipped.
    excluded: re.Pattern[str] = re.compile(re.escape(MASK))
    # If set, it must match at the end of the text that precedes the occurrence.
    prefix: re.Pattern[str] | None = None


SECRET_RULE = WordRule()
_MAX_PREFIX_LENGTH = 160


def find_words(text: str, words: dict[str, WordRule]) -> list[Span]:
    spans: list[Span] = []
    exclusions: dict[re.Pattern[str], list[Span]] = {}
    for word, rule in words.items():
        for span in _find_delimited(text, word, rule):
            if rule.excluded not in exclusions:
                exclusions[rule.excluded] = [match.span() for match in rule.excluded.finditer(text)]
            if not _is_excluded(span, exclusions[rule.excluded]):
                spans.append(span)
    return spans


def _find_delimited(text: str, word: str, rule: WordRule) -> Iterator[Span]:
    characters, prefix = rule.word_characters, rule.prefix
    checks_start, checks_end = word[0] in characters, word[-1] in characters
    start = -1
    while (start := text.find(word, start + 1)) >= 0:
        end = start + len(word)
        if checks_start and start and text[start - 1] in characters:
            continue
        if checks_end and text[end : end + 1] in characters:
            continue
        if prefix is None or prefix.search(text, max(0, start - _MAX_PREFIX_LENGTH), start):
            yield start, end


def _is_excluded(span: Span, exclusions: list[Span]) -> bool:
    index = bisect_right(exclusions, span[0], key=lambda exclusion: exclusion[0]) - 1
    return index >= 0 and span[1] <= exclusions[index][1] and span != exclusions[index]
