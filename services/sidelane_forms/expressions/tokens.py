"""A minimal JavaScript tokenizer that determines the syntactic context of each placeholder."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from sidelane_forms.expressions.placeholders import PLACEHOLDER

TokenKind = Literal["placeholder", "string", "template", "regex", "word", "punctuator"]


class Token(NamedTuple):
    kind: TokenKind
    text: str
    space: str  # the whitespace between the previous token and this one


_SPACE = re.compile(r"(?:\s+|//[^\n]*|/\*.*?\*/)*", re.DOTALL)
_PATTERNS: dict[TokenKind, re.Pattern[str]] = {
    "placeholder": PLACEHOLDER,
    "string": re.compile(r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\"""", re.DOTALL),
    "word": re.compile(r"(?:[\w.]|\$(?!\())+"),
    "punctuator": re.compile(r"[=!]==?|\+\+|--|.", re.DOTALL),
}
# From a backtick or the end of a `${...}`, to the next `${` or the closing backtick.
_TEMPLATE = re.compile(r".(?:\\.|\$(?!\{)|[^`\\$])*+(?:`|\$\{)", re.DOTALL)
_REGEX = re.compile(r"/(?:\\.|\[(?:\\.|[^\]\\])*+\]|[^/\\\[\n])++/[a-z]*")
_KEYWORDS_BEFORE_VALUE = ("return", "typeof", "case", "in", "of", "else", "do", "void", "throw")
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|u\{([0-9a-fA-F]{1,5})\}|(.?))")
_CONTROL_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0"}


def tokenize(text: str) -> Iterator[Token]:
    braces: list[bool] = []  # true for the brace of a template's `${`
    previous = Token("punctuator", ";", "")
    position = 0
    while (start := _skip_space(text, position)) < len(text):
        kind, token_text = _match_token(
            text, start, previous, closes_template=braces[-1:] == [True]
        )
        if token_text.startswith("}") and braces:
            braces.pop()
        if token_text == "{" or (kind == "template" and token_text.endswith("${")):
            braces.append(kind == "template")
        gap = text[position:start]
        space = "\n" if "\n" in gap and previous.text != "return" else " " if gap else ""
        # A long literal may be folded over several lines of the form file.
        previous = Token(kind, token_text.replace("\n", ""), space)
        yield previous
        position = start + len(token_text)


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def _match_token(
    text: str, start: int, previous: Token, *, closes_template: bool
) -> tuple[TokenKind, str]:
    first = text[start]
    in_template = first == "`" or (first == "}" and closes_template)
    if in_template and (match := _TEMPLATE.match(text, start)):
        return "template", match[0]
    if first == "/" and is_value_expected(previous) and (match := _REGEX.match(text, start)):
        return "regex", match[0]
    return next(
        (kind, match[0])
        for kind, pattern in _PATTERNS.items()
        if (match := pattern.match(text, start))
    )


def is_value_expected(previous: Token) -> bool:
    if previous.kind == "punctuator":
        return previous.text not in (")", "]", "++", "--")
    return previous.text in _KEYWORDS_BEFORE_VALUE or previous.text.endswith("${")


def decode_escapes(text: str) -> str:
    """Decode the escape sequences in `text`, a part of a string literal."""

    def decode_escape(match: re.Match[str]) -> str:
        code = match[1] or match[2] or match[3]
        return chr(int(code, 16)) if code else _CONTROL_ESCAPES.get(match[4], match[4])

    code_units = _ESCAPE.sub(decode_escape, text).encode("utf-16", "surrogatepass")
    return code_units.decode("utf-16", "replace")
