"""Call variable declarations, and the validation of values against them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_serializer, model_validator

from sidelane_core.errors import ServiceError
from sidelane_core.limits import Limits
from sidelane_core.sensitive_values import Scalar, Variables, is_scalar
from sidelane_validation.locations import ParameterLocation, find_location_error

ScalarType = Literal["string", "number", "integer", "boolean"]

VARIABLE_NAME = re.compile(r"[a-z0-9][a-z0-9_]{0,127}")


def has_type(value: object, expected: ScalarType) -> bool:
    if isinstance(value, str):
        return expected == "string"
    if isinstance(value, bool):
        return expected == "boolean"
    if isinstance(value, int | float) and is_scalar(value):
        return expected == "number" or (expected == "integer" and value == int(value))
    return False


class CallVariable(BaseModel):
    # A keyword that is not enforced is rejected, so that no author relies on it.
    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    type: ScalarType
    title: str | None = None
    description: str | None = None
    enum: list[Any] | None = Field(None, min_length=1)
    default: Any = None
    secret: StrictBool = Field(False, alias="x-secret")

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.secret and self.type != "string":
            raise ValueError("a secret must be a string")
        if self.secret and (self.enum is not None or self.default is not None):
            raise ValueError("a secret cannot have a default or an enum: readers would see them")
        if not all(has_type(option, self.type) for option in self.enum or ()):
            raise ValueError(f"each entry of enum must be of type {self.type}")
        if self.default is not None and not has_type(self.default, self.type):
            raise ValueError(f"the default must be of type {self.type}")
        if self.default is not None and self.enum and self.default not in self.enum:
            raise ValueError("the default must be in enum")
        return self

    @model_serializer
    def _serialize_declared_keywords(self):  # type: ignore[no-untyped-def]  # a return type would replace the schema
        keywords = {name: value for name, value in self if value is not None and name != "secret"}
        return {**keywords, "x-secret": True} if self.secret else keywords


class CallVariables(BaseModel):
    """A JSON Schema object with one property per variable."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    type: Literal["object"] = "object"
    properties: dict[str, CallVariable] = {}
    required: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _drop_ignored_keywords(cls, raw: Any) -> Any:
        if not isinstance(raw, dict):
            return raw
        ignored_keywords = ("$schema", "title", "description", "additionalProperties")
        return {key: value for key, value in raw.items() if key not in ignored_keywords}

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if not all(map(VARIABLE_NAME.fullmatch, self.properties)):
            raise ValueError("a name must match [a-z0-9][a-z0-9_]{0,127}")
        if not set(self.required) <= self.properties.keys():
            raise ValueError("required names a variable that properties does not declare")
        return self

    @cached_property
    def secret_names(self) -> list[str]:
        return [name for name, variable in self.properties.items() if variable.secret]

    def build_requirements(
        self, locations_by_name: Mapping[str, Iterable[ParameterLocation]] | None = None
    ) -> tuple[VariableRequirement, ...]:
        requirements = []
        for name, variable in self.properties.items():
            locations = frozenset((locations_by_name or {}).get(name, ()))
            # An empty segment addresses another endpoint, so only an empty default permits one.
            required = name in self.required or ("segment" in locations and variable.default != "")
            requirements.append(VariableRequirement(name, variable, required, locations))
        return tuple(requirements)

    def resolve_values(self, variables: Variables) -> dict[str, Scalar | None]:
        """Return each declared variable's value from `variables`, else its default, else None."""
        request_values = variables.reveal()
        values: dict[str, Scalar | None] = {}
        for name, variable in self.properties.items():
            value = request_values.get(name, variable.default)
            # JSON counts 7.0 as an integer; a URL would not.
            is_float_integer = variable.type == "integer" and isinstance(value, float)
            values[name] = int(value) if is_float_integer else value
        return values


@dataclass(frozen=True, slots=True)
class VariableRequirement:
    """A declared variable, with the request locations that receive its value."""

    name: str
    declaration: CallVariable
    required: bool
    locations: frozenset[ParameterLocation]

    @property
    def is_required_in_request(self) -> bool:
        return self.required and self.declaration.default is None

    def find_error(self, value: Scalar, limits: Limits) -> str | None:
        declared = self.declaration
        if not has_type(value, declared.type):
            return f"must be of type {declared.type}"
        if declared.enum is not None and value not in declared.enum:
            return "must be one of the values in its enum"
        if not isinstance(value, str):
            return None
        if not declared.secret and len(value) > limits.max_plain_variable_chars:
            return f"cannot be longer than {limits.max_plain_variable_chars} characters"
        if self.locations and ("{" in value or "}" in value):
            return "cannot contain { or }"
        return find_location_error(value, self.locations, required=self.required)


def check_variables(
    tool: str,
    requirements: Iterable[VariableRequirement],
    variables: Variables,
    limits: Limits,
    field: str = "tool_variables",
) -> None:
    request_values = variables.reveal()
    for requirement in requirements:
        name = requirement.name
        if name not in request_values:
            if requirement.is_required_in_request:
                raise ServiceError(
                    "variable_missing", f"{tool} requires {name}.", f"{field}.{name}"
                )
        elif reason := requirement.find_error(request_values[name], limits):
            raise ServiceError(
                "invalid_variable", f"For {tool}, {name} {reason}.", f"{field}.{name}"
            )


def build_variables_schema(requirements: Iterable[VariableRequirement]) -> dict[str, Any]:
    """Build the `call_variables` schema of the values that an application must send."""
    requirements = tuple(requirements)
    return {
        "type": "object",
        "properties": {
            requirement.name: requirement.declaration.model_dump() for requirement in requirements
        },
        "required": list(
            dict.fromkeys(
                requirement.name
                for requirement in requirements
                if requirement.is_required_in_request
            )
        ),
    }
