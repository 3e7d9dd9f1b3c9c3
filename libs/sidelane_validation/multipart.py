"""File arguments, and `multipart/form-data` bodies (RFC 7578)."""

import base64
import re
import secrets
from collections.abc import Iterable
from typing import Any, NamedTuple

from sidelane_core.text import to_text
from sidelane_validation.argument_styles import make_argument_error

MULTIPART_MEDIA_TYPE = "multipart/form-data"
BINARY_MEDIA_TYPE = "application/octet-stream"

_HEADER_VALUE = re.compile(r"[!-~][ -~]*")
# These would end a quoted parameter or a header line.
_UNSAFE_IN_QUOTES = re.compile(r'["\\\x00-\x1f\x7f]')


class FileContent(NamedTuple):
    content: bytes
    filename: str | None
    content_type: str | None


class FormPart(NamedTuple):
    name: str
    # A `FileContent`, or a JSON value.
    value: Any
    content_type: str | None = None


def decode_file(argument: str, value: Any) -> FileContent:
    """Decode `value`, an object with `text` or `base64`, and optional metadata."""
    fields = value if isinstance(value, dict) else {}
    text, encoded = fields.get("text"), fields.get("base64")
    if isinstance(text, str) and not encoded:
        content = text.encode()
    elif isinstance(encoded, str) and not text:
        try:
            compact = "".join(encoded.split()).rstrip("=")
            content = base64.b64decode(compact + "=" * (-len(compact) % 4), validate=True)
        except ValueError:
            raise make_argument_error(argument, "has a base64 field that is not base64") from None
    else:
        raise make_argument_error(argument, "is a file, so it needs exactly one of text and base64")
    content_type = to_text(fields.get("content_type"))
    if content_type and not _HEADER_VALUE.fullmatch(content_type):
        raise make_argument_error(argument, "has a content_type that is not printable ASCII")
    return FileContent(content, to_text(fields.get("filename")) or None, content_type or None)


def encode_multipart(parts: Iterable[FormPart]) -> tuple[bytes, str]:
    """Return the body and its Content-Type."""
    # Unpredictable, so that no value can contain it and add a part.
    boundary = secrets.token_hex(16)
    chunks: list[bytes] = []
    for name, value, content_type in parts:
        headers = f'--{boundary}\r\nContent-Disposition: form-data; name="{_escape_quoted(name)}"'
        if isinstance(value, FileContent):
            headers += f'; filename="{_escape_quoted(value.filename or name)}"'
            content_type = value.content_type or content_type or BINARY_MEDIA_TYPE
        elif isinstance(value, dict | list):
            content_type = content_type or "application/json"
        if content_type:
            headers += f"\r\nContent-Type: {content_type}"
        content = value.content if isinstance(value, FileContent) else to_text(value).encode()
        chunks += headers.encode(), b"\r\n\r\n", content, b"\r\n"
    chunks.append(f"--{boundary}--\r\n".encode())
    return b"".join(chunks), f"{MULTIPART_MEDIA_TYPE}; boundary={boundary}"


def _escape_quoted(text: str) -> str:
    return _UNSAFE_IN_QUOTES.sub(lambda match: f"%{ord(match[0]):02X}", text)
