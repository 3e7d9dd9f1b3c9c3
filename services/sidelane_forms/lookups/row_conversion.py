"""Converts database records to JSON rows, and defines the limits that all drivers share."""

import math
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal

from sidelane_forms.errors import EvaluationError
from sidelane_forms.js_values import JsonObject, JsonValue, to_safe_integer

MAX_ROWS = 100_000
CONNECT_TIMEOUT_SECONDS = 5


def convert_records(records: list[Mapping[str, object]]) -> list[JsonObject]:
    if len(records) > MAX_ROWS:
        raise EvaluationError(f"the query returned more than {MAX_ROWS} rows")
    return [_convert_value(record) for record in records]


def _convert_value(value: object) -> JsonValue:
    match value:
        case None | str() | bool():
            return value
        case int():
            return to_safe_integer(value)
        case float():
            return value if math.isfinite(value) else None
        case Decimal() if value.is_finite() and value == int(value):
            return to_safe_integer(int(value))
        case Decimal() if value.is_finite() and Decimal(repr(float(value))) == value:
            return float(value)
        case date() | time():
            return value.isoformat()
        case bytes() | memoryview():
            return bytes(value).decode(errors="replace")
        case Mapping():
            return {str(key): _convert_value(item) for key, item in value.items()}
        case list():
            return [_convert_value(item) for item in value]
    return str(value)
