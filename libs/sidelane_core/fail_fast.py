"""Model validation with bounded memory for errors.

Pydantic stores an error for each invalid item, at several hundred times the size of the item.
"""

from functools import cache
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import SchemaValidator

from sidelane_core.errors import make_validation_error

_MAX_ITEM_COUNT = 10_000
_CONTAINER_TYPES = ("list", "tuple", "set", "frozenset", "dict")
# Keys of a core schema that contain data rather than schemas.
_DATA_KEYS = ("default", "metadata")


def validate_model[M: BaseModel](model: type[M], data: object) -> M:
    """Validate `data` as `model`. In large input, each container stops at its first error."""
    if not _is_large(data):
        return model.model_validate(data)
    try:
        instance: M = _build_fail_fast_validator(model).validate_python(data)
    except ValidationError as error:
        if error.error_count() > _MAX_ITEM_COUNT:
            raise make_validation_error(
                "body", f"The body has over {_MAX_ITEM_COUNT} unknown or invalid fields."
            ) from None
        raise
    return instance


def _is_large(data: object) -> bool:
    nodes = [data]
    for value in nodes:
        if isinstance(value, list | dict):
            if len(nodes) + len(value) > _MAX_ITEM_COUNT:
                return True
            nodes += value.values() if isinstance(value, dict) else value
    return False


@cache
def _build_fail_fast_validator(model: type[BaseModel]) -> SchemaValidator:
    model.model_rebuild()
    # Otherwise a nested model reuses its own validator, which does not fail fast.
    # `_use_prebuilt` is private, so pyproject.toml caps the version of pydantic.
    return SchemaValidator(_enable_fail_fast(model.__pydantic_core_schema__), _use_prebuilt=False)


def _enable_fail_fast(schema: Any) -> Any:
    if type(schema) in (list, tuple):
        return type(schema)(map(_enable_fail_fast, schema))
    if not isinstance(schema, dict):
        return schema
    schema_type = schema.get("type")
    data_keys = _DATA_KEYS if isinstance(schema_type, str) else ()
    copy = {
        name: part if name in data_keys else _enable_fail_fast(part)
        for name, part in schema.items()
    }
    return copy | {"fail_fast": True} if schema_type in _CONTAINER_TYPES else copy
