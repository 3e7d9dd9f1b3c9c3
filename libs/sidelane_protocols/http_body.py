"""Decoding of an HTTP body as text."""

import codecs
import re
from functools import lru_cache

_JSON_MEDIA_TYPE = re.compile(r"[/+.-]json(?:-[0-9.]+)?\Z")
_TEXT_MEDIA_TYPE = re.compile(
    r"\Atext/|json|[/+]xml\Z|(?:yaml|script|urlencoded|csv|toml|/graphql|/sql|/x-sh)\Z"
)
# UTF-32 is first, because its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_XML_DECLARATION = re.compile(rb"""\s*<\?xml\s[^>]*?encoding\s*=\s*["']([\w.:-]+)""")
_HTML_META = re.compile(rb"""<meta\s[^>]*?charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
# The HTML standard requires the declaration within this many bytes.
_DECLARATION_BYTES = 1024


@lru_cache(maxsize=64)
def is_json_media_type(media_type: str) -> bool:
    return _JSON_MEDIA_TYPE.search(media_type) is not None


@lru_cache(maxsize=64)
def is_text_media_type(media_type: str) -> bool:
    return _TEXT_MEDIA_TYPE.search(media_type) is not None


def decode_body(body: bytes, charset: str | None, *, is_strict: bool = False) -> str | None:
    """Decode `body` and drop a byte order mark. Invalid bytes become U+FFFD unless `is_strict`.

    Without `charset`, use the one that `body` declares, or else UTF-8.
    Return None if the charset is unknown, or if `body` does not decode to valid Unicode.
    """
    charset = charset or _find_declared_charset(body[:_DECLARATION_BYTES]) or "utf-8"
    try:
        text = body.decode(charset, "strict" if is_strict else "replace")
        if charset != "utf-8":
            # UTF-7 and similar encodings can decode to a lone surrogate.
            text.encode()
    except LookupError, UnicodeError:
        return None
    return text.removeprefix("\ufeff")


def _find_declared_charset(head: bytes) -> str | None:
    if head.startswith((b"{", b"[")):
        return None
    for mark, charset in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return charset
    is_markup = head.lstrip().startswith(b"<")
    if not (is_markup and (match := _XML_DECLARATION.match(head) or _HTML_META.search(head))):
        return None
    charset = match[1].decode().lower()
    # A declaration that is readable as ASCII is not in UTF-16, whatever it claims.
    try:
        return charset if b"<?xml".decode(charset) == "<?xml" else None
    except LookupError, UnicodeError:
        return None
