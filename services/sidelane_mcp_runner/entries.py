"""A server of the configuration file, and the values that one of its instances starts with."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

VARIABLE_PATTERN = re.compile(r"\{@([\w.-]+)\}")
_SECRET_NAME_PATTERN = re.compile(
    r"(token|secret|password|passwd|key|authorization|cookie|(^|_)(pat|pass))$", re.IGNORECASE
)
# A shorter constant, such as `true`, would mask unrelated text.
_MIN_SECRET_LENGTH = 8


@dataclass(frozen=True, repr=False)
class StdioTarget:
    command: str
    args: tuple[str, ...]
    working_directory: Path


@dataclass(frozen=True, repr=False)
class SseTarget:
    url: str


@dataclass(frozen=True, repr=False)
class ServerEntry:
    name: str
    organizations: tuple[str, ...]
    target: StdioTarget | SseTarget
    templates: Mapping[str, str]
    """The `env` of a stdio server, or the `headers` of an HTTP+SSE server."""
    discovery_values: Mapping[str, str]

    @cached_property
    def variables(self) -> tuple[str, ...]:
        names = (VARIABLE_PATTERN.findall(template) for template in self.templates.values())
        return tuple(sorted(set().union(*names)))

    def render_templates(self, values: tuple[str, ...] | None) -> dict[str, str]:
        """Substitute `values`, which are in the order of `variables`, or None for discovery."""
        if values is None:
            return {
                name: "" if VARIABLE_PATTERN.search(template) else template
                for name, template in self.templates.items()
            } | dict(self.discovery_values)
        value_by_name = dict(zip(self.variables, values, strict=True))
        return {
            name: VARIABLE_PATTERN.sub(lambda match: value_by_name[match[1]], template)
            for name, template in self.templates.items()
        }

    def list_constants(self, *, secrets_only: bool) -> list[str]:
        """Return the file's values to mask. With `secrets_only`, those named like a credential."""
        constants = []
        for name, value in (*self.templates.items(), *self.discovery_values.items()):
            if VARIABLE_PATTERN.search(value):
                continue
            if not secrets_only or _SECRET_NAME_PATTERN.search(name):
                is_authorization = name.lower() == "authorization"
                constants.append(value.rpartition(" ")[2] if is_authorization else value)
        return [value for value in constants if len(value) >= _MIN_SECRET_LENGTH]
