"""JSON values with JavaScript semantics, which form definitions depend on."""

import hashlib
import json
from collections.abc import Callable, Iterator
from decimal import Decimal
from enum import Enum
from typing import Any, Final

JsonValue = Any
JsonObject = dict[str, Any]


class _Undefined(Enum):
    UNDEFINED = "undefined"

    def __bool__(self) -> bool:
        return False


UNDEFINED: Final = _Undefined.UNDEFINED
MASK = "********"
AUTO, NONE, ALL = SENTINELS = ("__auto__", "__none__", "__all__")
MAX_DEPTH = 64
MAX_SAFE_INTEGER = 2**53 - 1

_quote = json.JSONEncoder(ensure_ascii=False).encode


def is_nullish(value: JsonValue) -> bool:
    return value is None or value is UNDEFINED


def is_empty(value: JsonValue) -> bool:
    return is_nullish(value) or (isinstance(value, str | list | dict) and not value)


def is_number(value: JsonValue) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_truthy(value: JsonValue) -> bool:
    return isinstance(value, list | dict) or bool(value)


def is_strictly_equal(left: JsonValue, right: JsonValue) -> bool:
    """Compare `left` and `right` strictly. In Python, True equals 1."""
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def to_list(value: JsonValue) -> list[JsonValue]:
    if is_nullish(value):
        return []
    return value if isinstance(value, list) else [value]


def to_text(value: JsonValue) -> str:
    if isinstance(value, str):
        return value
    return "undefined" if value is UNDEFINED else to_json(value)


def to_safe_integer(number: int | str) -> int | str:
    """Return `number` as an int, or as a string if JavaScript and jq would round it."""
    return int(number) if abs(int(number)) <= MAX_SAFE_INTEGER else str(number)


def to_json(value: JsonValue, *, sort: bool = False) -> str:
    """Serialize `value` as compact JSON, with JavaScript's number format."""
    if isinstance(value, str):
        return _quote(value)
    if isinstance(value, dict):
        keys = sorted(value) if sort else value
        return "{" + ",".join(f"{_quote(k)}:{to_json(value[k], sort=sort)}" for k in keys) + "}"
    if isinstance(value, list):
        return "[" + ",".join(to_json(item, sort=sort) for item in value) + "]"
    if isinstance(value, float):
        return _format_float(value)
    return str(value) if is_number(value) else _quote(value)


def _format_float(number: float) -> str:
    if number == 0:
        return "0"
    if 1e-6 <= abs(number) < 1e21:
        return format(Decimal(repr(number)), "f").removesuffix(".0")
    return repr(number).replace("e-0", "e-")


def to_canonical_json(value: JsonValue) -> bytes:
    return to_json(value, sort=True).encode(errors="surrogatepass")


def hash_json(value: JsonValue) -> str:
    return "sha256:" + hashlib.sha256(to_canonical_json(value)).hexdigest()


def map_strings(value: JsonValue, transform: Callable[[str], str]) -> JsonValue:
    if isinstance(value, str):
        return transform(value)
    if isinstance(value, list):
        return [map_strings(item, transform) for item in value]
    if isinstance(value, dict):
        return {transform(key): map_strings(item, transform) for key, item in value.items()}
    return value


def iter_strings(value: JsonValue) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_strings(item)


def deep_merge(base: JsonObject, overrides: JsonObject) -> JsonObject:
    """Merge objects recursively; arrays and scalars in `overrides` replace those in `base`.

    Neither argument is modified.
    """
    merged = dict(base)
    for key, value in overrides.items():
        are_objects = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = deep_merge(merged[key], value) if are_objects else value
    return merged


def is_too_deep(value: JsonValue) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for item in level
            if isinstance(item, list | dict)
            for child in (item.values() if isinstance(item, dict) else item)
        ]
        if not level:
            return False
    return True


def parse_json(text: str | bytes) -> JsonValue:
    return json.loads(text, parse_int=to_safe_integer, parse_constant=lambda _: None)
