"""AES-256-GCM. A ciphertext decrypts only with the context that it was encrypted with."""

import hmac
import os
from collections.abc import Sequence

from pydantic_core import to_json
lazy from cryptography.exceptions import InvalidTag
lazy from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_BYTES = 32
_SALT_BYTES, _NONCE_BYTES = 16, 12
_HEADER_BYTES = _SALT_BYTES + _NONCE_BYTES


def encrypt_message(key: bytes, plaintext: bytes, context: Sequence[str | int]) -> bytes:
    header = os.urandom(_HEADER_BYTES)
    cipher = _derive_cipher(key, header[:_SALT_BYTES])
    return header + cipher.encrypt(header[_SALT_BYTES:], plaintext, to_json(context))


def decrypt_message(key: bytes, ciphertext: bytes, context: Sequence[str | int]) -> bytes | None:
    """Return the plaintext, or None if `ciphertext` is modified or `key` or `context` differs."""
    salt, nonce = ciphertext[:_SALT_BYTES], ciphertext[_SALT_BYTES:_HEADER_BYTES]
    try:
        body = memoryview(ciphertext)[_HEADER_BYTES:]
        return _derive_cipher(key, salt).decrypt(nonce, body, to_json(context))
    except InvalidTag, ValueError:
        return None


def _derive_cipher(key: bytes, salt: bytes) -> AESGCM:
    # A key for each message: one GCM key with random nonces is safe for only 2^32 messages.
    return AESGCM(hmac.digest(key, salt, "sha256"))
