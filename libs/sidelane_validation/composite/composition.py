"""The base class of aliases, scripts and workflows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from sidelane_core.errors import make_validation_error
from sidelane_core.limits import Limits
from sidelane_core.sensitive_values import Variables
from sidelane_validation.call_variables import CallVariables
from sidelane_validation.declaration import Declaration
from sidelane_validation.install_values import InstallValues, get_plain_values
from sidelane_validation.templates import (
    Placeholder,
    PlaceholderSource,
    TemplateCompiler,
    TemplateValues,
)

ReadOnlyFlag = Annotated[
    bool,
    Field(
        strict=True,
        exclude_if=lambda value: not value,
        description="Declares that it has no side effects. Policies read it as `tool.read_only`.",
    ),
]


class ToolDependency(NamedTuple):
    """A tool that a composition calls, with the compiled arguments that it declares for it."""

    tool: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class CompiledComposition:
    dependencies: Sequence[ToolDependency]
    # The compiler of all templates, which has the location of every placeholder.
    compiler: TemplateCompiler


class Composition(Declaration):
    # The name of the field that lists its tool dependencies.
    dependencies_field: ClassVar[str]

    description: str = ""
    install_values: InstallValues = {}
    call_variables: CallVariables = CallVariables()

    @cached_property
    def compiled(self) -> CompiledComposition:
        raise NotImplementedError

    def check_rules(self, limits: Limits) -> None:
        remedy = "Declare it on the connector or MCP server that sends it."
        for name in self.call_variables.secret_names:
            raise make_validation_error(
                "call_variables", f"{name} cannot be a secret here. {remedy}"
            )
        for name in self.install_values.keys() - get_plain_values(self.install_values).keys():
            raise make_validation_error(
                "install_values", f"{name} cannot be a secret here. {remedy}"
            )

    def build_template_values(
        self, variables: Variables, arguments: Mapping[str, Any]
    ) -> TemplateValues:
        return {
            "install": get_plain_values(self.install_values),
            "variable": self.call_variables.resolve_values(variables),
            "argument": arguments,
        }


def iter_placeholder_names(compiled: Any, source: PlaceholderSource) -> Iterator[str]:
    """Yield the name of each placeholder of `source` in the `compiled` JSON."""
    if isinstance(compiled, Placeholder):
        if compiled.source == source:
            yield compiled.name
    elif isinstance(compiled, tuple | list | dict):
        for part in compiled.values() if isinstance(compiled, dict) else compiled:
            yield from iter_placeholder_names(part, source)
