"""The base model and the shared fields of form tools' arguments."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from sidelane_core.parsing import UtcDatetime
from sidelane_core.yaml_parser import YamlError, parse_yaml

_MAX_CLOCK_SKEW = timedelta(seconds=60)


def _require_iso_text(value: object) -> object:
    # Pydantic would read a number as seconds since 1970.
    if not (isinstance(value, str) and ":" in value):
        raise ValueError("must be an ISO 8601 time with an offset or Z")
    return value


def _require_future(timestamp: datetime) -> datetime:
    if timestamp < datetime.now(UTC) - _MAX_CLOCK_SKEW:
        raise ValueError("is in the past")
    return timestamp


def _parse_yaml_text(value: object) -> object:
    try:
        return (parse_yaml(value).value or {}) if isinstance(value, str) else value
    except YamlError as error:
        raise ValueError(f"is not valid YAML or JSON, at line {error.line}") from None


Id = Annotated[int, Field(ge=1, lt=2**53)]
Name = Annotated[str, Field(min_length=1, max_length=255)]
IsoTime = Annotated[UtcDatetime, BeforeValidator(_require_iso_text)]
FutureTime = Annotated[IsoTime, AfterValidator(_require_future)]
# An object, or its YAML or JSON text.
YamlObject = Annotated[
    dict[str, Any], BeforeValidator(_parse_yaml_text, json_schema_input_type=dict[str, Any] | str)
]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class ById(Arguments):
    id: Id
