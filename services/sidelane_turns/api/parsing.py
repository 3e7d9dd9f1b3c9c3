"""Validates a request body. An error names the invalid field without quoting its value."""

from collections.abc import Callable, Iterable
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from sidelane_core.errors import make_validation_error
from sidelane_core.fail_fast import validate_model
from sidelane_core.parsing import convert_validation_errors
from sidelane_turns.conversation import Json
from sidelane_validation.model import Provider

# Reasons to reject a field that an official SDK defines.
PROVIDER_STATE = "it refers to state at the provider, whose account may be shared"
PROVIDER_TOOLS = "the provider would run tools outside Sidelane's policy and audit"
PROVIDER_ACCOUNT = "only the model's declaration selects the provider's account and model"


class ContentModel(BaseModel):
    """Conversation content. Unknown fields are ignored: SDKs add some when they resend output."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class SettingsModel(ContentModel):
    """Request settings. An unknown field is an unsupported setting, so it is rejected."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _drop_null_fields(cls, data: Any) -> Any:
        if isinstance(data, dict) and None in data.values():
            return {name: value for name, value in data.items() if value is not None}
        return data


def reject_field(reason: str) -> BeforeValidator:
    """Build a validator that rejects every value of a field, with the message `reason`."""

    def raise_unsupported(_: Any) -> None:
        raise PydanticCustomError("unsupported", reason)

    return BeforeValidator(raise_unsupported)


def get_set_fields(model: BaseModel, names: Iterable[str]) -> Json:
    return {name: value for name in names if (value := getattr(model, name)) is not None}


def tag_native_settings(provider: Provider, fields: Json) -> Json:
    """Key `fields` as settings that only `provider` accepts."""
    return {f"{provider}:{name}": value for name, value in fields.items()}


def expand_string_to_list(build_block: Callable[[str], Json]) -> BeforeValidator:
    """Build a validator that expands a string to `[build_block(string)]`."""
    return BeforeValidator(lambda value: [build_block(value)] if isinstance(value, str) else value)


def apply_default_type(default_type: str) -> BeforeValidator:
    def set_type(value: Any) -> Any:
        untyped = isinstance(value, dict) and not value.get("type")
        return value | {"type": default_type} if untyped else value

    return BeforeValidator(set_type)


def parse_body[Body: BaseModel](model: type[Body], body: Json) -> Body:
    try:
        return validate_model(model, body)
    except ValidationError as error:
        details = max(error.errors(), key=lambda candidate: len(candidate["loc"]))
    field = _build_field_path(details, body)
    raise make_validation_error(field, _format_error_message(field, details))


def _build_field_path(details: ErrorDetails, data: Any) -> str:
    """Resolve the location in `details` against `data`, which omits union tags from the path."""
    path = ""
    for segment in details["loc"]:
        if isinstance(data, list) and isinstance(segment, int):
            path, data = f"{path}[{segment}]", data[segment]
        elif (
            isinstance(data, dict) and segment in data and segment != _get_union_tag(data, details)
        ):
            path, data = f"{path}.{segment}", data[segment]
    if details["type"] == "missing":
        path += f".{details['loc'][-1]}"
    elif details["type"] == "union_tag_not_found":
        path += ".type"
    return path.removeprefix(".")


def _get_union_tag(data: Json, details: ErrorDetails) -> object:
    """Return the union tag of `data`, or None if it is also the invalid field's name (`text`)."""
    return None if details["loc"][-1] == data.get("type") else data.get("type")


def _format_error_message(field: str, details: ErrorDetails) -> str:
    if details["type"] == "extra_forbidden":
        return f"Sidelane does not support {field}."
    if details["type"] == "unsupported":
        return f"Sidelane does not support {field}: {details['msg']}."
    if details["type"] == "union_tag_not_found":
        return f"{field} is required."
    return convert_validation_errors([{**details, "loc": [field]}]).message
