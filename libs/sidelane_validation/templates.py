"""Templates, split once into literals and placeholders, so no value is parsed as syntax."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from sidelane_core.errors import make_validation_error
from sidelane_core.limits import Limits
from sidelane_core.text import to_text
from sidelane_validation.call_variables import CallVariables, VariableRequirement
from sidelane_validation.install_values import InstallValues, SecretValue
from sidelane_validation.locations import URL_LOCATIONS, ParameterLocation, find_location_error

PlaceholderSource = Literal["install", "variable", "argument"]


class Placeholder(NamedTuple):
    source: PlaceholderSource
    name: str


Template = tuple[str | Placeholder, ...]
# The placeholder values of one call. Only an argument can be absent.
TemplateValues = Mapping[PlaceholderSource, Mapping[str, Any]]

ABSENT = sentinel("ABSENT")

_BRACES = re.compile(r"\{([^{}]+)\}")
_PREFIXED_NAME = re.compile(r"[$@][\w.-]+")
_SOURCE_BY_PREFIX: dict[str, PlaceholderSource] = {"$": "install", "@": "variable"}


class TemplateCompiler:
    """Compiles the templates of one declaration, and records each placeholder's locations."""

    def __init__(
        self,
        install_values: InstallValues,
        call_variables: CallVariables,
        arguments: Collection[str] = (),
    ) -> None:
        self._install_values = install_values
        self._call_variables = call_variables
        self._arguments = arguments
        self.locations: dict[PlaceholderSource, dict[str, set[ParameterLocation]]] = defaultdict(
            lambda: defaultdict(set)
        )

    def split_text(self, text: str) -> Template:
        """Split `text` into literals and placeholders. Other braces remain literal text."""
        parts: list[str | Placeholder] = []
        offset = 0
        for braces in _BRACES.finditer(text):
            if placeholder := self.parse_placeholder(braces[1]):
                parts += text[offset : braces.start()], placeholder
                offset = braces.end()
        return tuple(part for part in (*parts, text[offset:]) if part)

    def parse_placeholder(self, token: str) -> Placeholder | None:
        if _PREFIXED_NAME.fullmatch(token):
            return Placeholder(_SOURCE_BY_PREFIX[token[0]], token[1:])
        return Placeholder("argument", token) if token in self._arguments else None

    def compile_text(self, text: str, location: ParameterLocation) -> Template:
        template = self.split_text(text)
        for part in template:
            if isinstance(part, Placeholder):
                self._record_placeholder(part, location)
        return template

    def compile_json(self, value: Any, field: str) -> Any:
        """Copy the JSON `value`, with each string compiled to a template."""
        if isinstance(value, str):
            return self.compile_text(value, "body")
        if isinstance(value, list):
            return [self.compile_json(item, field) for item in value]
        if isinstance(value, dict):
            return {
                self.require_literal(key, "a key", field): self.compile_json(item, field)
                for key, item in value.items()
            }
        return value

    def require_literal(self, text: str, where: str, field: str) -> str:
        """Return `text`, which must be constant. Raise an error if it contains a placeholder."""
        placeholders = [part for part in self.split_text(text) if isinstance(part, Placeholder)]
        for placeholder in placeholders:
            if placeholder.source == "variable":
                raise make_validation_error(
                    "call_variables", f"{{@{placeholder.name}}} cannot be used in {where}."
                )
        if placeholders:
            raise make_validation_error(
                field, f"The placeholder for {placeholders[0].name} cannot be used in {where}."
            )
        return text

    def build_requirements(self) -> tuple[VariableRequirement, ...]:
        return self._call_variables.build_requirements(self.locations["variable"])

    def check_placeholders(self, limits: Limits, *, allow_unused: bool = False) -> None:
        """Validate variables and install values. Call it after all templates are compiled."""
        for requirement in self.build_requirements():
            name, default = requirement.name, requirement.declaration.default
            if name in self._arguments or name in self._install_values:
                raise make_validation_error(
                    "call_variables", f"{name} is also an argument or an install value."
                )
            if not requirement.locations and not allow_unused:
                raise make_validation_error(
                    "call_variables", f"{name} is declared, but no {{@{name}}} uses it."
                )
            if default is not None and (reason := requirement.find_error(default, limits)):
                raise make_validation_error("call_variables", f"The default of {name} {reason}.")
        for name, locations in self.locations["install"].items():
            entry = self._install_values[name]
            if isinstance(entry, SecretValue) and entry.value.is_unchanged:
                continue
            value = entry.value.reveal() if isinstance(entry, SecretValue) else entry.value
            if reason := find_location_error(to_text(value), locations, required=False):
                raise make_validation_error("install_values", f"{name} {reason}.")

    def _record_placeholder(self, placeholder: Placeholder, location: ParameterLocation) -> None:
        name = placeholder.name
        if placeholder.source == "variable":
            field, variable = "call_variables", self._call_variables.properties.get(name)
            if variable is None:
                raise make_validation_error(field, f"{{@{name}}} is used, but not declared.")
            is_secret = variable.secret
        elif placeholder.source == "install":
            field, entry = "install_values", self._install_values.get(name)
            if entry is None:
                raise make_validation_error(
                    field, f"{{${name}}} is used, but has no install value."
                )
            is_secret = isinstance(entry, SecretValue)
        else:
            field, is_secret = "parameters", False
        # Proxies and servers write URLs to their access logs.
        if is_secret and location in URL_LOCATIONS:
            raise make_validation_error(
                field, f"{name} is secret, so it cannot be used in the URL or the query."
            )
        self.locations[placeholder.source][name].add(location)


def render_text(
    template: Template, values: TemplateValues, escape: Callable[[str], str] = str
) -> str:
    text = ""
    for part in template:
        if isinstance(part, str):
            text += part
        else:
            text += escape(to_text(values[part.source].get(part.name)))
    return text


def get_sole_placeholder(template: Template) -> Placeholder | None:
    return template[0] if len(template) == 1 and isinstance(template[0], Placeholder) else None


def get_sole_argument(template: Template) -> str | None:
    """Return the argument that is the entire `template`. If absent, its entry is omitted."""
    placeholder = get_sole_placeholder(template)
    return placeholder.name if placeholder and placeholder.source == "argument" else None


def find_optional_variables(
    templates: Iterable[Any], requirements: Collection[VariableRequirement]
) -> list[str]:
    """Return the optional variables without a default that are an entire one of `templates`."""
    placeholders = {
        get_sole_placeholder(template) for template in templates if isinstance(template, tuple)
    }
    return [
        requirement.name
        for requirement in requirements
        if Placeholder("variable", requirement.name) in placeholders
        and not requirement.required
        and requirement.declaration.default is None
    ]


def render_value(template: Template, values: TemplateValues) -> Any:
    """Render `template`. A single placeholder yields its value with its type, or `ABSENT`."""
    if placeholder := get_sole_placeholder(template):
        return values[placeholder.source].get(placeholder.name, ABSENT)
    return render_text(template, values)


def render_json(compiled: Any, values: TemplateValues) -> Any:
    if isinstance(compiled, tuple):
        return render_value(compiled, values)
    if isinstance(compiled, list):
        items = (render_json(item, values) for item in compiled)
        return [item for item in items if item is not ABSENT]
    if isinstance(compiled, dict):
        entries = ((key, render_json(item, values)) for key, item in compiled.items())
        return {key: item for key, item in entries if item is not ABSENT}
    return compiled
