"""Masks plain call variables, which unlike secrets may be numbers, booleans or one character."""

import re
from collections.abc import Iterable
from decimal import Decimal

from sidelane_core.masking.masker import Masker
from sidelane_core.masking.search import SecretMatcher
from sidelane_core.masking.words import ALPHANUMERIC, MASK, MIN_WORD_LENGTH, WordRule
from sidelane_core.sensitive_values import Scalar
from sidelane_core.text import to_text

# A mask inside predictable text would corrupt it, and would disclose the value that it replaces.
_GENERATED_TEXT = (
    rf"{re.escape(MASK)}|\b[a-z]{{1,16}}__[\w.-]{{1,256}} failed(?:: the API answered \d{{3}})?"
    r"|The MCP server answered (?:HTTP|error) -?\d+|(?<=Error )on line \d+"
)
_COMPOUND_TOKENS = (
    r"\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d|(?<!\d)\d+(?:\.\d+)+|(?i:utf)-\d+"
    r"|%[0-9a-fA-F]{2}|&#?\w{1,8};|\\[bfnrt]"
)
# Latin, Greek and Cyrillic.
_LETTERS = frozenset(filter(str.isalpha, map(chr, range(0x530))))

_WORD_RULE = WordRule(excluded=re.compile(_GENERATED_TEXT))
_SHORT_NUMBER_RULE = WordRule(excluded=re.compile(f"{_GENERATED_TEXT}|{_COMPOUND_TOKENS}"))
_SHORT_TEXT_RULE = _SHORT_NUMBER_RULE._replace(word_characters=ALPHANUMERIC | _LETTERS | {"_"})
_JSON_LITERALS = ("true", "false", "null")


def build_value_masker(variables: Iterable[tuple[str, Scalar]]) -> Masker:
    """Build a masker for `variables`, which are pairs of name and value. A name may repeat."""
    search = SecretMatcher(())
    literal_names: dict[str, list[str]] = {}
    for name, value in variables:
        for text in _list_text_forms(value):
            if text in _JSON_LITERALS:
                literal_names.setdefault(text, []).append(re.escape(name))
            elif len(text) >= MIN_WORD_LENGTH:
                search.add_string(text, _WORD_RULE)
            elif text.isdigit():
                search.add_string(text, _SHORT_NUMBER_RULE)
            elif not text.isascii() or not ALPHANUMERIC.isdisjoint(text):
                search.add_string(text, _SHORT_TEXT_RULE)
    for literal, names in literal_names.items():
        # Most JSON errors contain such a literal, so it matches only in a URL or after its name.
        prefix = re.compile(rf"""(?:[/=]|\b(?:{"|".join(names)})["']?: ?["']?)\Z""")
        for text in (literal, literal.title()):
            search.add_string(text, WordRule(prefix=prefix))
    return Masker.from_search(search)


def _list_text_forms(value: Scalar) -> set[str]:
    text = to_text(value)
    if isinstance(value, str | bool):
        return {text.strip()}
    decimal = format(Decimal(text), "f").removesuffix(".0")
    return {text, str(value), decimal, decimal if "." in decimal else f"{decimal}.0"}
