"""The search strings ("forms") of a secret: its normalized variants, hex and base64."""

import json
import re
from binascii import b2a_base64
from functools import lru_cache

from sidelane_core.masking.escapes import ALL_LAYERS, iter_unescaped_layers
from sidelane_core.masking.words import MIN_WORD_LENGTH

# From this length on, a secret also matches inside a longer word.
MIN_SECRET_LENGTH = 8
# Minimum length of a secret after unescaping. A shorter string would match by coincidence.
_MIN_UNESCAPED_LENGTH = 5

# Whether the base64 characters before and after a form also contain bits of the secret.
SharedEdges = tuple[bool, bool]
_NO_SHARED_EDGES = (False, False)
# Matches most secrets. Such a secret has no transcodings and no variants.
_SIMPLE_TOKEN = re.compile(r"[A-Za-z0-9_.~=/:-]+")
# Such a secret is case-insensitive.
_HEX_OR_UUID = re.compile(r"[0-9a-fA-F-]+")


def _is_token(secret: str) -> bool:
    """Return True if `secret` is printable ASCII without quotes, as nearly all secrets are."""
    return secret.isascii() and secret.isprintable() and '"' not in secret and "'" not in secret


def add_forms(forms: dict[str, SharedEdges], secret: str) -> bool:
    """Add the forms of `secret` to `forms`. Return True if `TOKEN_LAYERS` suffice to find it."""
    # UTF-16 in either byte order, decoded one byte per character.
    forms["\0".join(secret)] = _NO_SHARED_EDGES
    if _HEX_OR_UUID.fullmatch(secret):
        forms[secret.lower()] = forms[secret.upper()] = _NO_SHARED_EDGES
    if _SIMPLE_TOKEN.fullmatch(secret) and not secret.isdigit():
        _add_encodings(forms, secret)
        return True
    for transcoding in {secret} if _is_token(secret) else _list_transcodings(secret):
        _add_encodings(forms, transcoding)
    for variant in _list_variants(secret):
        if len(variant) >= MIN_SECRET_LENGTH:
            forms[variant] = _NO_SHARED_EDGES
    if "\\" in secret or "%" in secret or "&" in secret or "\n" in secret:
        # An escape sequence inside the secret is decoded together with those of the text.
        for transcoding in {secret, secret.replace(" ", "+")}:
            for _, unescaped_text in iter_unescaped_layers(transcoding, ALL_LAYERS):
                if len(unescaped_text) >= _MIN_UNESCAPED_LENGTH:
                    forms[unescaped_text] = _NO_SHARED_EDGES
    return _is_token(secret) and "\\" not in secret and "%" not in secret


def list_word_forms(word: str) -> set[str]:
    """List the forms of `word`, which is under `MIN_SECRET_LENGTH`. They match as whole words."""
    forms = {word, word.replace(" ", "+")}
    if len(word) < MIN_WORD_LENGTH:
        return forms
    raw = word.encode("utf-8", "surrogatepass")
    padded = b2a_base64(raw, newline=False).decode()
    for encoded in (padded, padded.rstrip("=")):
        forms |= {encoded, encoded.replace("+", "-").replace("/", "_")}
    forms |= {
        raw.hex(),
        raw.hex().upper(),
        "\0".join(word),
        word.strip(),
        *_list_transcodings(word),
    }
    forms.update(unescaped_text for _, unescaped_text in iter_unescaped_layers(word, ALL_LAYERS))
    return {form for form in forms if len(form) >= MIN_WORD_LENGTH}


def _list_transcodings(secret: str) -> set[str]:
    """List what a server may store before encoding: `secret` as mojibake or JSON-escaped."""
    raw = secret.encode("utf-8", "surrogatepass")
    return {
        secret,
        raw.decode("latin-1"),
        raw.decode("cp1252", "replace"),
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
    }


def _list_variants(secret: str) -> list[str]:
    variants = [secret.strip(), secret.replace(" ", "+"), secret.replace("+", " ")]
    if secret.isdigit():
        variants.append(secret.lstrip("0"))
    if "\n" in secret:
        variants.append(secret.replace("\n", "\r\n"))
    if " " in secret and not secret.isascii():
        variants += [transcoding.replace(" ", "+") for transcoding in _list_transcodings(secret)]
    return variants


def _add_encodings(forms: dict[str, SharedEdges], transcoding: str) -> None:
    raw = transcoding.encode("utf-8", "surrogatepass")
    digits = raw.hex()
    forms[transcoding] = forms[digits] = forms[digits.upper()] = _NO_SHARED_EDGES
    for padding, stable_slice, edges in _compute_base64_alignments(len(raw)):
        encoded = b2a_base64(padding + raw)[stable_slice].decode()
        forms[encoded] = forms[encoded.replace("+", "-").replace("/", "_")] = edges


@lru_cache(maxsize=256)
def _compute_base64_alignments(size: int) -> list[tuple[bytes, slice, SharedEdges]]:
    """For each of the 3 offsets in a base64 group, compute the slice that the secret determines."""
    alignments = []
    for padding, start in ((b"", 0), (b"\0", 2), (b"\0\0", 3)):
        end, spare_bits = divmod((len(padding) + size) * 8, 6)
        alignments.append((padding, slice(start, end), (start > 0, spare_bits > 0)))
    return alignments
