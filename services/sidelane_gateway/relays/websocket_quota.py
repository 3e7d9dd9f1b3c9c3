"""Limits the bytes that the WebSockets of one organisation retain on a gateway."""

from collections import Counter

MAX_RETAINED_BYTES = 256 * 1024 * 1024

_byte_counts: Counter[str] = Counter()


class WebSocketQuota:
    """The share of one connection. Call `release_all` when the connection closes."""

    def __init__(self, org: str) -> None:
        self._org = org
        self._byte_count = 0

    def has_capacity(self, byte_count: int) -> bool:
        return _byte_counts[self._org] + byte_count <= MAX_RETAINED_BYTES

    def reserve_bytes(self, byte_count: int) -> None:
        self._byte_count += byte_count
        _byte_counts[self._org] += byte_count

    def release_bytes(self, byte_count: int) -> None:
        self.reserve_bytes(-byte_count)

    def release_all(self) -> None:
        self.release_bytes(self._byte_count)
