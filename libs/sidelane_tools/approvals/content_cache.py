"""Decrypted approvals that are being displayed.

A page reads them every few seconds, and the vault audits every decryption.
"""

import asyncio
from typing import NamedTuple

from sidelane_core.sensitive_values import Secret

_IDLE_SECONDS = 60
_MAX_CIPHERTEXT_BYTES = 32 * 2**20


class _Entry(NamedTuple):
    ciphertext: str
    plaintext: Secret
    eviction_timer: asyncio.TimerHandle


class ContentCache:
    def __init__(self) -> None:
        # By organisation and approval id, least recently used first.
        self._entries: dict[tuple[str, str], _Entry] = {}
        self._size_bytes = 0

    def get_plaintext(self, org: str, approval_id: str, ciphertext: str) -> Secret | None:
        entry = self._entries.get((org, approval_id))
        return entry.plaintext if entry and entry.ciphertext == ciphertext else None

    def put_plaintext(self, org: str, approval_id: str, ciphertext: str, plaintext: Secret) -> None:
        """Retain `plaintext` for `_IDLE_SECONDS` from now."""
        self._evict_entry(key := (org, approval_id))
        timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._evict_entry, key)
        self._entries[key] = _Entry(ciphertext, plaintext, timer)
        self._size_bytes += len(ciphertext)
        while self._size_bytes > _MAX_CIPHERTEXT_BYTES:
            self._evict_entry(next(iter(self._entries)))

    def _evict_entry(self, key: tuple[str, str]) -> None:
        if entry := self._entries.pop(key, None):
            entry.eviction_timer.cancel()
            self._size_bytes -= len(entry.ciphertext)
