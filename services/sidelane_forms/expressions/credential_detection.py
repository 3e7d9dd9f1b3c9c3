"""Finds the secrets that an expression authenticates with, other than stored credentials."""

import re
from collections.abc import Iterator
from itertools import takewhile

from sidelane_core.masking.encodings import MIN_SECRET_LENGTH
from sidelane_forms.expressions.placeholders import (
    PLACEHOLDER,
    Reference,
    parse_reference,
    parse_template,
)
from sidelane_forms.expressions.tokens import Token, tokenize
from sidelane_forms.redaction import SECRET_WORDS

_TOKEN_ARGUMENT_INDEX = 3
_QUOTES = r"""\\'"`"""
_LITERAL = re.compile(r"[\w.~+/=:@!*#%^-]++(?!\()")
# As a header, a key of a body or a part of a query: `Authorization: 'Bearer ' + $(x)`, `?token=x`.
_NAMED_SECRET = re.compile(
    rf"""(?:{SECRET_WORDS}|api[_-]?key|authorization|cookie)
    (?:=(?!=)|[{_QUOTES}]*\s*:\s*(?=[{_QUOTES}$]))
    [{_QUOTES}]*(?:\w+\ (?=[\w{_QUOTES}$]))?(?:[{_QUOTES}]\s*\+\s*[{_QUOTES}]?)?
    (?:{PLACEHOLDER.pattern}|({_LITERAL.pattern}))""",
    re.I | re.X,
)


def find_auth_secrets(text: str) -> list[str | Reference]:
    """Return the literal tokens and passwords in `text`, and the placeholders used as such."""
    if "fn.fnRest" not in text:
        return []
    text += "\n" + _inline_variables(text)
    named_secrets = [
        parse_reference(placeholder) if placeholder else literal
        for placeholder, literal in _NAMED_SECRET.findall(text)
    ]
    return [
        secret
        for secret in (*named_secrets, *_iter_token_arguments(text))
        if isinstance(secret, Reference) or len(secret) >= MIN_SECRET_LENGTH
    ]


def _inline_variables(text: str) -> str:
    """Inline the variables in `text`: after `const t = $(KEY)`, `t` becomes `$(KEY)`."""
    tokens, values, inlined_source = list(tokenize(text)), dict[str, str](), ""
    for index, token in enumerate(tokens):
        next_text = "".join(item.text for item in tokens[index + 1 : index + 2])
        is_key = next_text == ":" and tokens[index - 1].text in ("{", ",")
        if token.kind == "word" and next_text == "=":
            value = takewhile(_is_concatenation_token, tokens[index + 2 :])
            values[token.text] = "".join(item.text for item in value)
        is_read = token.kind == "word" and next_text != "=" and not is_key
        inlined_source += token.space + ((is_read and values.get(token.text)) or token.text)
    return inlined_source


def _is_concatenation_token(token: Token) -> bool:
    return token.kind in ("string", "placeholder") or token.text == "+"


def _iter_token_arguments(text: str) -> Iterator[str | Reference]:
    # For each open bracket: the preceding token's text, and the number of commas so far.
    brackets: list[tuple[str, int]] = []
    previous_text = ""
    for token in tokenize(text):
        if token.kind == "punctuator" and token.text in "([{":
            brackets.append((previous_text, 0))
        elif token.kind == "punctuator" and token.text in ")]}," and brackets:
            callee, comma_count = brackets.pop()
            brackets += [(callee, comma_count + 1)] if token.text == "," else []
        elif brackets[-1:] == [("fn.fnRestJwt", _TOKEN_ARGUMENT_INDEX)]:
            if token.kind == "placeholder":
                yield from parse_template(token.text)
            elif token.kind in ("string", "template"):
                yield from parse_template(token.text[1:-1])
        previous_text = token.text.removeprefix("...")
