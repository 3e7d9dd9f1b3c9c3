"""Ciphertexts as base64 text, and keyed digests."""

import base64
import hmac

from pydantic_core import to_json

from sidelane_runtime.encryption.aead import decrypt_message, encrypt_message


def encrypt_bytes(key: bytes, plaintext: bytes, *context: str | int) -> str:
    return base64.b64encode(encrypt_message(key, plaintext, context)).decode()


def decrypt_bytes(key: bytes, ciphertext: str, *context: str | int) -> bytes | None:
    """Return the plaintext, or None if `ciphertext` is modified or `key` or `context` differs."""
    try:
        return decrypt_message(key, base64.b64decode(ciphertext, validate=True), context)
    except ValueError:
        return None


def compute_digest(key: bytes, *context: str) -> str:
    return hmac.digest(key, to_json(context), "sha256").hex()
