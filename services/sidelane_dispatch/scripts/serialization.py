"""JSON serialization of values that leave the sandbox."""

import math
from typing import Any

from pydantic_core import to_json

_MAX_DEPTH = 100


def serialize_value(value: Any, max_bytes: int) -> bytes:
    """Encode `value` as at most `max_bytes` of JSON. A `ValueError` never quotes `value`."""
    if _estimate_min_size(value, {}, 0) <= max_bytes:
        try:
            data = to_json(value)
        except ValueError, TypeError:
            raise ValueError("contains a value that is not JSON") from None
        if len(data) <= max_bytes:
            return data
    raise ValueError(f"is larger than {max_bytes} bytes")


def _estimate_min_size(value: Any, sizes_by_id: dict[int, int], depth: int) -> int:
    """Return a lower bound on the JSON size of `value`, which shared references can inflate."""
    if isinstance(value, str | bytes):
        return len(value) + 1
    if isinstance(value, int):
        return value.bit_length() // 4 + 1
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("contains a number that is out of range")
    if not isinstance(value, dict | list | tuple | set | frozenset):
        return 1
    if depth > _MAX_DEPTH:
        raise ValueError(f"is nested more than {_MAX_DEPTH} levels deep")
    if id(value) not in sizes_by_id:
        children = (*value, *value.values()) if isinstance(value, dict) else value
        sizes_by_id[id(value)] = 1 + sum(
            [_estimate_min_size(child, sizes_by_id, depth + 1) for child in children]
        )
    return sizes_by_id[id(value)]
