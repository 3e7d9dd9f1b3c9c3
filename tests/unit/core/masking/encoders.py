"""Encodings that real servers apply to a value that they echo."""

import base64
import html
import json
from html.entities import codepoint2name
from urllib.parse import quote, quote_plus


def escape_json(text, ensure_ascii=True):
    return json.dumps(text, ensure_ascii=ensure_ascii)[1:-1]


def escape_utf16(text):
    digits = text.encode("utf-16-be").hex()
    return "".join(f"\\u{digits[offset : offset + 4]}" for offset in range(0, len(digits), 4))


def decode_as_latin1(text):
    return text.encode().decode("latin-1")


def escape_named_entities(text):
    return "".join(f"&{codepoint2name[ord(c)]};" if ord(c) in codepoint2name else c for c in text)


ESCAPERS = {
    "plain": str,
    "JSON": escape_json,
    "JSON in UTF-8": lambda text: escape_json(text, ensure_ascii=False),
    "JSON from PHP": lambda text: escape_json(text).replace("/", "\\/"),
    "JSON from Go": lambda text: escape_json(text).replace("&", "\\u0026").replace("<", "\\u003c"),
    "JSON from .NET": lambda text: (
        escape_json(text).replace("+", "\\u002B").replace("'", "\\u0027")
    ),
    "JSON, all escaped": escape_utf16,
    "path": quote,
    "form": quote_plus,
    "percent, all escaped": lambda text: "%" + text.encode().hex("%"),
    "HTML": html.escape,
    "named entities": escape_named_entities,
    "decimal entities": lambda text: "".join(f"&#{ord(c):03};" for c in text),
    "hex entities": lambda text: "".join(f"&#x{ord(c):X};" for c in text),
}

ENCODERS = ESCAPERS | {
    "Latin-1": decode_as_latin1,
    "Python text": lambda text: ascii(text)[1:-1],
    "Python bytes": lambda text: repr(text.encode())[2:-1],
    "hex": lambda text: text.encode().hex(),
    "upper-case hex": lambda text: text.encode().hex().upper(),
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "base64url": lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
}
