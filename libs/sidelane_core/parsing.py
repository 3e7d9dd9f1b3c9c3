"""Parses user-supplied JSON into models. Errors never quote the input."""

import codecs
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import accumulate
from typing import Annotated, Any

from pydantic import AfterValidator, AwareDatetime, BaseModel, ValidationError
from pydantic_core import from_json, to_json

from sidelane_core.errors import ErrorCode, ErrorDetail, ServiceError, combine_errors
from sidelane_core.fail_fast import validate_model

MAX_JSON_CONTAINERS = 500_000
MAX_JSON_SEPARATORS = 1_000_000
_SCAN_BYTES = 256 * 1024
MAX_ERROR_DETAILS = 10


def _convert_to_utc(timestamp: datetime) -> datetime:
    # Near the ends of the calendar, adding an offset or a retention period overflows.
    if not 1970 <= timestamp.year <= 9000:
        raise ValueError("the year must be from 1970 to 9000")
    return timestamp.astimezone(UTC)


# A timezone-aware time, converted to UTC.
UtcDatetime = Annotated[AwareDatetime, AfterValidator(_convert_to_utc)]


def parse_json(body: bytes) -> Any:
    if len(body) > MAX_JSON_CONTAINERS:
        _check_structure_size(body)
    try:
        return from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        # The parser's message is a fixed phrase with a line and a column.
        raise ServiceError("malformed", f"The body is not valid JSON: {error}.", "body") from None


def _check_structure_size(body: bytes) -> None:
    """A small value costs up to 100 times its bytes, and parsing blocks the process."""
    for characters, limit, description in (
        (b"{[", MAX_JSON_CONTAINERS, "objects and arrays"),
        (b",", MAX_JSON_SEPARATORS, "commas between values"),
    ):
        # Counting inside strings too is faster, and usually suffices.
        if _exceeds_count(_iter_parts(body), characters, limit) and _exceeds_count(
            _iter_parts_outside_strings(body), characters, limit
        ):
            message = f"The body has more than {limit} {description}."
            raise ServiceError("too_large", message, "body")


def _exceeds_count(parts: Iterable[bytes], characters: bytes, limit: int) -> bool:
    counts = (part.count(character) for part in parts for character in characters)
    return any(total > limit for total in accumulate(counts))


def _iter_parts(body: bytes) -> Iterator[bytes]:
    return (body[start : start + _SCAN_BYTES] for start in range(0, len(body), _SCAN_BYTES))


def _iter_parts_outside_strings(body: bytes) -> Iterator[bytes]:
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    quote_count = 0
    for part in _iter_parts(body):
        segments = part.split(b'"')
        yield b"".join(segments[quote_count % 2 :: 2])
        quote_count += len(segments) - 1


def parse_json_object(body: bytes) -> dict[str, Any]:
    """Parse `body` as a JSON object. An empty `body` is an empty object."""
    value = parse_json(body) if body else {}
    if not isinstance(value, dict):
        raise ServiceError("invalid_request", "The body must be a JSON object.", "body")
    return value


def is_finite(value: object) -> bool:
    """Return False if `value` contains NaN or infinity: `1e999` would be forwarded as null."""
    # An installed tool's fields may contain a `Secret`.
    encoded = to_json(value, fallback=repr)
    if b"Infinity" in encoded or b"NaN" in encoded:
        try:
            from_json(encoded, allow_inf_nan=False)
        except ValueError:
            return False
    return True


def require_finite(fields: Mapping[str, Any], code: ErrorCode, prefix: str = "") -> None:
    if not is_finite(fields):
        field = prefix + next(name for name in fields if not is_finite(fields[name]))
        raise ServiceError(code, f"{field} contains a number that is out of range.", field)


def parse_model[M: BaseModel](model: type[M], data: object) -> M:
    try:
        return validate_model(model, data)
    except ValidationError as error:
        raise convert_validation_errors(
            error.errors(include_input=False, include_url=False)
        ) from None


def convert_validation_errors(errors: Iterable[Mapping[str, Any]]) -> ServiceError:
    """Convert pydantic `errors`. Each `field` is the top-level field; `path` is the full path."""
    problems = []
    for error in errors:
        path = [str(segment) for segment in error["loc"]] or ["body"]
        dotted_path = ".".join(path)
        problems.append(
            ErrorDetail(path[0], _format_error_message(dotted_path, error), dotted_path)
        )
    return combine_errors("invalid_request", problems[:MAX_ERROR_DETAILS])


def _format_error_message(path: str, error: Mapping[str, Any]) -> str:
    match error["type"]:
        case "missing":
            return f"{path} is required."
        case "extra_forbidden":
            return f"{path} is not a known field."
        case "union_tag_invalid":
            # Pydantic's own message would quote the submitted tag.
            context = error["ctx"]
            return f"{path}: {context['discriminator']} must be one of {context['expected_tags']}."
        case "model_type" | "model_attributes_type" | "dict_type":
            return f"{path} must be an object."
    return f"{path}: {error['msg'].removeprefix('Value error, ').rstrip('.')}."
