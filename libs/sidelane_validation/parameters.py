"""A tool's parameter schema, and the validation of a model's arguments against it."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

from pydantic_core import to_json
lazy import jsonschema_rs

from sidelane_core.errors import ErrorDetail, ServiceError, make_validation_error
from sidelane_core.json_pointer import resolve_reference
from sidelane_core.parsing import MAX_ERROR_DETAILS, require_finite
from sidelane_core.text import to_text
from sidelane_validation.locations import ParameterLocation, find_location_error
from sidelane_validation.meta_schema import find_invalid_location
from sidelane_validation.schema_branches import suppress_branch_errors
from sidelane_validation.schema_cost import CostEstimator

Schema = dict[str, Any]

NO_PARAMETERS: Schema = {"type": "object", "properties": {}}
_BACKTRACK_LIMIT = 100_000
_SMALL_SCHEMA_BYTES = 2048
# Above both of these, only the first error is reported.
_MAX_ALL_ERRORS_BYTES = 4096
_MAX_ALL_ERRORS_COST = 200_000
# Replaces an infinite cost per byte, so that such arguments are still ranked by size.
_MAX_RANKED_COST = 1e9


class Parameters:
    def __init__(self, schema: Schema, field: str = "parameters") -> None:
        self.schema = schema
        self.field = field

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The declared arguments, also those behind a top-level `$ref`, `allOf` and the like."""
        property_maps = (
            part.get("properties") for part in self._iter_top_level_schemas(self.schema, set())
        )
        return tuple(
            dict.fromkeys(n for names in property_maps if isinstance(names, dict) for n in names)
        )

    @property
    def required(self) -> Collection[str]:
        required: list[str] = self.schema.get("required", [])
        return required

    @cached_property
    def _validator(self) -> jsonschema_rs.Validator:
        self._require_object_type()
        pattern_options = jsonschema_rs.FancyRegexOptions(backtrack_limit=_BACKTRACK_LIMIT)
        try:
            return jsonschema_rs.validator_for(
                self.schema, offline=True, mask="the value", pattern_options=pattern_options
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            path = ".".join(map(str, getattr(error, "instance_path", ())))
            cause = f"at {path}" if path else "a $ref or $schema points outside it or to nothing"
            raise self._build_schema_error(cause) from None

    def _require_object_type(self) -> None:
        if self.schema.get("type", "object") != "object":
            message = f"{self.field} must be a JSON Schema of type object."
            raise make_validation_error(self.field, message)

    def _build_schema_error(self, cause: str) -> ServiceError:
        message = f"{self.field} is not a usable JSON Schema: {cause}."
        return make_validation_error(self.field, message)

    def compile(self) -> None:
        """Compile with no resource limit. Raise `invalid_request` if the schema is not usable."""
        _ = self._validator

    def check_schema(self) -> None:
        """Validate a declared or imported schema. `validate_schema` compiles a slow one."""
        self._require_object_type()
        if location := find_invalid_location(self.schema, self.encoded):
            raise self._build_schema_error(f"at {location}")
        if not self.is_slow_to_compile:
            self.compile()

    @property
    def is_slow_to_compile(self) -> bool:
        return len(self.encoded) > _SMALL_SCHEMA_BYTES and math.isinf(self.cost_per_byte)

    @cached_property
    def encoded(self) -> bytes:
        return to_json(self.schema)

    @cached_property
    def cost_per_byte(self) -> float:
        return self._cost_estimator.estimate_cost(self.schema)

    def is_valid(self, arguments: Mapping[str, Any]) -> bool:
        """Validate `arguments` with no resource limit. Services call `validate_arguments`."""
        return self._validator.is_valid(arguments)

    def find_errors(
        self, tool: str, arguments: Mapping[str, Any], size: int, arguments_field: str = "arguments"
    ) -> list[ErrorDetail]:
        """Return at least one error for the invalid `arguments` of `size` bytes."""
        errors: list[jsonschema_rs.ValidationError] = []
        if size <= _MAX_ALL_ERRORS_BYTES or size * self.cost_per_byte <= _MAX_ALL_ERRORS_COST:
            errors += islice(self._error_validator.iter_errors(arguments), MAX_ERROR_DETAILS)
        else:
            # `iter_errors` is eager, and runs `pattern` even on a value that fails `maxLength`.
            try:
                self._error_validator.validate(arguments)
            except jsonschema_rs.ValidationError as error:
                errors.append(error)
        fallback = ErrorDetail(
            arguments_field, f"For {tool}, the arguments do not match the schema."
        )
        return [_build_error_detail(tool, error, arguments_field) for error in errors] or [fallback]

    def find_costliest_field(
        self, arguments: Mapping[str, Any], arguments_field: str = "arguments"
    ) -> str:
        """Return the declared argument with the highest estimated cost, or `arguments_field`."""

        def estimate_cost(schema: object, value: object) -> float:
            return min(self._cost_estimator.estimate_cost(schema), _MAX_RANKED_COST) * len(
                to_json(value)
            )

        costs = {arguments_field: 0.0}
        undeclared = dict(arguments)
        for part in self._iter_top_level_schemas(self.schema, set()):
            for name, subschema in part.get("properties", {}).items():
                if name in arguments:
                    undeclared.pop(name, None)
                    field = f"{arguments_field}.{name}"
                    cost = estimate_cost(subschema, arguments[name])
                    costs[field] = max(costs.get(field, 0), cost)
        if undeclared:
            costs[arguments_field] = estimate_cost(self.schema, undeclared)
        return max(costs, key=costs.__getitem__)

    @cached_property
    def _cost_estimator(self) -> CostEstimator:
        return CostEstimator(self.schema, self.encoded)

    @cached_property
    def _error_validator(self) -> jsonschema_rs.Validator:
        if b'"anyOf"' in self.encoded or b'"oneOf"' in self.encoded:
            # The rewrite misses a `$ref` whose pointer is percent-encoded.
            with suppress(ServiceError):
                return Parameters(suppress_branch_errors(self.schema))._validator
        return self._validator

    def _iter_top_level_schemas(self, schema: object, seen: set[int]) -> Iterator[Schema]:
        if not isinstance(schema, dict) or id(schema) in seen:
            return
        seen.add(id(schema))
        yield schema
        parts = [
            resolve_reference(self.schema, schema.get("$ref")),
            schema.get("then"),
            schema.get("else"),
        ]
        for keyword in ("allOf", "anyOf", "oneOf"):
            parts += schema.get(keyword, ())
        for part in parts:
            yield from self._iter_top_level_schemas(part, seen)


def encode_arguments(arguments: Mapping[str, Any], arguments_field: str = "arguments") -> bytes:
    """Encode `arguments`. Raise `invalid_arguments` for a number that JSON cannot represent."""
    encoded = to_json(arguments, fallback=repr)
    if b"Infinity" in encoded or b"NaN" in encoded:
        require_finite(arguments, "invalid_arguments", f"{arguments_field}.")
    return encoded


def check_argument_locations(
    tool: str,
    locations_by_name: Mapping[str, Collection[ParameterLocation]],
    required: Collection[str],
    arguments: Mapping[str, Any],
) -> None:
    for name, locations in locations_by_name.items():
        # An empty segment would turn /orders/{id} into another endpoint.
        is_required = name in required or "segment" in locations
        if reason := find_location_error(
            to_text(arguments.get(name)), locations, required=is_required
        ):
            message = f"For {tool}, the argument {name} {reason}."
            raise ServiceError("invalid_arguments", message, f"arguments.{name}")


def _build_error_detail(
    tool: str, error: jsonschema_rs.ValidationError, arguments_field: str
) -> ErrorDetail:
    path = [arguments_field, *map(str, error.instance_path)]
    location = ".".join(path)
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required):
        path.append(str(error.kind.property))
    return ErrorDetail(".".join(path), f"For {tool}, in {location}: {error.message}.")
