"""Converts a user-supplied value to its field's type."""

import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time

from sidelane_core.yaml_parser import YamlError, parse_yaml
from sidelane_forms.definitions.schema import FieldSpec
from sidelane_forms.engine.state import Violation
from sidelane_forms.js_values import JsonValue, is_nullish, is_number, to_text

_NUMBER = re.compile(
    r"[-+]?(?:[0-9]{1,300}(?P<part>\.[0-9]*)?|(?P<dot>\.[0-9]+))(?P<e>[eE][-+]?[0-9]+)?"
)
# Parsing blocks the event loop. A larger structure can be sent as JSON.
_MAX_YAML_CHARS = 200_000
_DATE_EXAMPLES = {
    "date": "2030-12-31",
    "datetime": "2030-12-31T22:00:00Z",
    "time": "22:00",
    "week": "2030-W52",
    "month": "2030-12",
    "year": "2030",
}


def to_number(value: JsonValue) -> int | float | None:
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value.strip())):
        value = float(value) if match.lastgroup else int(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if is_number(value) else None


def parse_input(spec: FieldSpec, value: JsonValue) -> tuple[JsonValue, Violation | None]:
    if spec.type == "checkbox":
        return _parse_checkbox(value)
    if is_nullish(value) or value == "" or spec.type not in _PARSERS:
        return value, None
    return _PARSERS[spec.type](spec, value)


def _parse_checkbox(value: JsonValue) -> tuple[JsonValue, Violation | None]:
    if is_nullish(value) or to_text(value) in ("", "false", "true"):
        return to_text(value) == "true", None
    return value, Violation("type", "must be true or false")


def _parse_text(_: FieldSpec, value: JsonValue) -> tuple[JsonValue, Violation | None]:
    if isinstance(value, list | dict):
        return value, Violation("type", "must be text")
    return to_text(value), None


def _parse_number(_: FieldSpec, value: JsonValue) -> tuple[JsonValue, Violation | None]:
    number = to_number(value)
    return (value, Violation("type", "must be a number")) if number is None else (number, None)


def _parse_yaml_value(_: FieldSpec, value: JsonValue) -> tuple[JsonValue, Violation | None]:
    if isinstance(value, str) and len(value) > _MAX_YAML_CHARS:
        return value, Violation("type", f"takes at most {_MAX_YAML_CHARS} characters of YAML text")
    try:
        return (parse_yaml(value).value if isinstance(value, str) else value), None
    except YamlError:
        return value, Violation("validYaml", "must be valid YAML")


def _parse_datetime(spec: FieldSpec, value: JsonValue) -> tuple[JsonValue, Violation | None]:
    example = _DATE_EXAMPLES[spec.date_type or "date"]
    try:
        _validate_datetime(spec.date_type, value)
        if spec.convert_to_utc and spec.date_type == "datetime":
            timestamp = datetime.fromisoformat(value)
            if timestamp.tzinfo is None:
                return value, Violation("type", f"needs an offset or Z, such as {example}")
            value = (
                timestamp.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            )
    except ValueError, TypeError, KeyError, OverflowError:
        return value, Violation("type", f"must be a {spec.date_type}, such as {example}")
    return value, None


def _validate_datetime(date_type: str | None, value: JsonValue) -> None:
    """Raise unless `value` is ISO 8601 text or a date picker's object for `date_type`."""
    match date_type, value:
        case "time", dict():
            time(value["hours"], value["minutes"], value.get("seconds", 0))
        case "time", _:
            time.fromisoformat(value)
        case "month", dict():
            date(value["year"], value["month"] + 1, 1)
        case "month", _:
            date.fromisoformat(f"{value}-01")
        case "year", _:
            date.fromisoformat(f"{value}-01-01")
        case "week", [first, last]:
            datetime.fromisoformat(first)
            datetime.fromisoformat(last)
        case _:
            datetime.fromisoformat(value)


_PARSERS: dict[str, Callable[[FieldSpec, JsonValue], tuple[JsonValue, Violation | None]]] = {
    "text": _parse_text,
    "textarea": _parse_text,
    "password": _parse_text,
    "number": _parse_number,
    "yaml": _parse_yaml_value,
    "datetime": _parse_datetime,
}
