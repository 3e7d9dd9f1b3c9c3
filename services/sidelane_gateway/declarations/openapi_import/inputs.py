"""Maps each input of an operation to an argument or to a requested call variable."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sidelane_gateway.declarations.openapi_import.document import (
    JsonObject,
    UnsupportedOperationError,
)
from sidelane_gateway.declarations.openapi_import.keywords import allow_null, matches_type
from sidelane_gateway.declarations.openapi_import.request import ImportRequest
from sidelane_gateway.declarations.openapi_import.schemas import (
    SchemaConverter,
    SchemaFindings,
    make_unique_name,
)
from sidelane_validation.argument_styles import ArgumentStyle

_SCALARS = ("string", "integer", "number", "boolean")
_OPERATOR_NAMES = {"<=": "_lte", ">=": "_gte", "!=": "_ne", "<": "_lt", ">": "_gt", "!": "_not"}
_OPERATOR = re.compile("|".join(_OPERATOR_NAMES))


@dataclass(frozen=True)
class OperationInput:
    """A parameter, a field of the body, or the whole body."""

    name: str
    # `path`, `query`, `header`, `form` or `body`.
    location: str
    schema: Any
    required: bool
    description: object = None
    style: ArgumentStyle | None = None
    content_type: str | None = None


class VariableMapping:
    """The requested mapping of input names to call variables, and its unmatched entries."""

    def __init__(self, request: ImportRequest, secret: Collection[str]) -> None:
        requested = request.variables
        self.allow_nested = request.allow_nested
        # Normalized, because an API may spell a name in several ways, and the model would control
        # an unmatched input.
        self._choices_by_name = {
            _normalize_name(name): choice for name, choice in requested.items()
        }
        self._unmatched = {_normalize_name(name): name for name in requested}
        self.names = {choice.name for choice in requested.values()}
        self.secret_names = {
            *secret,
            *(choice.name for choice in requested.values() if choice.secret),
        }

    def match_variable(self, name: str) -> str | None:
        choice = self._choices_by_name.get(_normalize_name(name))
        self._unmatched.pop(_normalize_name(name), None)
        return choice.name if choice else None

    def list_unmatched_names(self) -> list[str]:
        return list(self._unmatched.values())


class OperationInputs:
    def __init__(
        self, schemas: SchemaConverter, choices: VariableMapping, reserved: Collection[str]
    ) -> None:
        self.schemas = schemas
        self.variable_mapping = choices
        self.warnings: list[str] = []
        self.argument_options: JsonObject = {}
        # Every input that `variables` can name, with its location.
        self.mappable_inputs: list[tuple[str, str]] = []
        self._used_names: JsonObject = dict.fromkeys({*choices.names, *reserved})
        self._arguments: JsonObject = {}
        self._required: list[str] = []
        self._variables: JsonObject = {}
        self._findings = SchemaFindings()

    def add_input(self, entry: OperationInput) -> str:
        """Add `entry` as a variable or an argument, and return its placeholder."""
        type_names = self.schemas.get_types(entry.schema)
        is_scalar = not type_names & {"array", "object"}
        if is_scalar:
            self.mappable_inputs.append((entry.name, entry.location))
        variable = self.variable_mapping.match_variable(entry.name)
        if variable is None:
            return self.add_argument(entry)
        if not is_scalar:
            raise UnsupportedOperationError(
                f"{entry.name} is a list or an object, so it cannot be a call variable."
            )
        type_name = next((scalar for scalar in _SCALARS if scalar in type_names), "string")
        return self.add_variable(
            variable, type_name, secret=variable in self.variable_mapping.secret_names
        )

    def add_argument(self, entry: OperationInput) -> str:
        # Model providers accept no other characters, and $ or @ starts another placeholder type.
        readable_name = _OPERATOR.sub(lambda match: _OPERATOR_NAMES[match[0]], entry.name)
        name = re.sub(r"[^A-Za-z0-9_.-]+", "_", readable_name).strip("_")[:60] or "value"
        name = make_unique_name(name, self._used_names)
        self._used_names[name] = None
        findings = self._findings
        if entry.style == "file":
            # The property names of a file argument are not the API's.
            findings = SchemaFindings()
        schema = self.schemas.convert_schema(entry.schema, findings)
        schema = schema if isinstance(schema, dict) else {}
        description = str(entry.description or schema.get("description") or "")
        if _get_alphanumerics(name) != _get_alphanumerics(entry.name):
            description = f"{description} Sent as `{entry.name}` in the {entry.location}.".strip()
        default = self._find_default(entry)
        options = {"style": entry.style, "default": default, "content_type": entry.content_type}
        if entry.required and default is None:
            self._required.append(name)
        elif entry.location != "body":
            # Models send null for an unused argument. Only in JSON does it differ from absence.
            schema = allow_null({k: v for k, v in schema.items() if k != "description"})
            if entry.location == "form" and default is None:
                options["omit_null"] = True
        self._arguments[name] = schema | ({"description": description} if description else {})
        if options := {key: value for key, value in options.items() if value is not None}:
            self.argument_options[name] = options
        return f"{{{name}}}"

    def add_variable(self, name: str, type_name: str, *, secret: bool) -> str:
        declaration = {"type": "string", "x-secret": True} if secret else {"type": type_name}
        self._variables.setdefault(name, declaration)
        return f"{{@{name}}}"

    def build_parameters_schema(self) -> JsonObject:
        schema = {"type": "object", "properties": self._arguments, "additionalProperties": False}
        findings = self._findings
        if definitions := self.schemas.collect_definitions(findings):
            schema["$defs"] = definitions
        if self.variable_mapping.names:
            self._check_nested_variables()
        self.warnings += (
            f"A schema's {keyword} cannot be used, so that constraint is not validated."
            for keyword in sorted(findings.unusable_keywords)
        )
        self.warnings += (
            f"The schema {reference} is not in the document, so any value is accepted for it."
            for reference in sorted(findings.unresolved_references)
        )
        if findings.is_truncated:
            self.warnings.append(
                "The schemas exceed the size of a declaration, so the deepest accept any value."
            )
        return schema | ({"required": self._required} if self._required else {})

    def build_variables_schema(self) -> JsonObject:
        """Declare every variable as required, so that a customer selector cannot be omitted."""
        return {"properties": self._variables, "required": list(self._variables)}

    def _find_default(self, entry: OperationInput) -> Any:
        """Return the value to send if the required `entry` is omitted, or None."""
        # A path's default is usually an example, and would select an arbitrary resource.
        if not entry.required or entry.location == "path":
            return None
        schema = self.schemas.flatten_schema(entry.schema)
        default, allowed_values = schema.get("default"), schema.get("enum")
        is_allowed = not isinstance(allowed_values, list) or default in allowed_values
        is_scalar = isinstance(default, str | int | float) and default != ""
        return default if is_scalar and is_allowed and matches_type(default, schema) else None

    def _check_nested_variables(self) -> None:
        mapping, findings = self.variable_mapping, self._findings
        for name in sorted(filter(mapping.match_variable, findings.property_names))[:1]:
            if not mapping.allow_nested:
                raise make_nested_variable_error(name)
            self.warnings.append(f"A model can set {name} inside an argument.")
        if findings.unresolved_references and not mapping.allow_nested:
            raise UnsupportedOperationError(
                f"The schema {min(findings.unresolved_references)} is not in the document, and may "
                "have a field that is named in variables. Bundle the document, or set allow_nested."
            )


def make_nested_variable_error(name: str) -> UnsupportedOperationError:
    return UnsupportedOperationError(
        f"{name} is inside a part of the body that stays whole, so a model could set it."
    )


def _get_alphanumerics(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


def _normalize_name(name: str) -> str:
    return re.sub(r"[_-]", "", name).casefold()
