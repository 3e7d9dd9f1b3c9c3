"""An alias: another tool with some of its arguments fixed."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from pydantic import Field

from sidelane_core.errors import ErrorDetail
from sidelane_core.limits import Limits
from sidelane_validation.composite.composition import (
    CompiledComposition,
    Composition,
    ToolDependency,
)
from sidelane_validation.result_options import MaxResultChars, ResultFilter
from sidelane_validation.template_lint import (
    describe_optional_variable,
    describe_undeclared_placeholder,
    find_undeclared_placeholders,
    iterate_leaves,
)
from sidelane_validation.templates import Placeholder, TemplateCompiler, find_optional_variables

_UNDECLARED_REMEDY = (
    "An alias fills only {@name} call variables and {$name} install values, never arguments."
)


class Alias(Composition):
    collection = "aliases"
    id_prefix = "als"
    tool_prefix = "alias"
    dependencies_field = "tool"

    tool: str = Field(max_length=512)
    arguments: dict[str, Any] = Field({}, description="Fixed, and hidden from the model.")
    result_filter: ResultFilter = None
    max_result_chars: MaxResultChars = None

    @cached_property
    def compiled(self) -> CompiledComposition:
        compiler = TemplateCompiler(self.install_values, self.call_variables)
        dependency = ToolDependency(self.tool, compiler.compile_json(self.arguments, "arguments"))
        return CompiledComposition([dependency], compiler)

    @property
    def argument_templates(self) -> Mapping[str, Any]:
        return self.compiled.dependencies[0].arguments

    def check_rules(self, limits: Limits) -> None:
        super().check_rules(limits)
        self.compiled.compiler.check_placeholders(limits)

    def get_tool_dependencies(self) -> Sequence[str]:
        return [self.tool]

    def find_template_errors(
        self, target_arguments: Collection[str], accepts_graphql: bool
    ) -> list[ErrorDetail]:
        """Report each `{name}` that is a whole string or names one of `target_arguments`."""
        parser = TemplateCompiler(self.install_values, self.call_variables, set(target_arguments))
        problems: list[ErrorDetail] = []
        for argument, value in self.arguments.items():
            is_graphql = accepts_graphql and argument == "query" and isinstance(value, str)
            names = [] if is_graphql else find_undeclared_placeholders(value)
            names += (
                part.name
                for leaf in iterate_leaves(value)
                if isinstance(leaf, str)
                for part in parser.split_text(leaf)
                if isinstance(part, Placeholder) and part.source == "argument"
            )
            field = f"arguments.{argument}"
            problems += (
                describe_undeclared_placeholder(field, field, name, _UNDECLARED_REMEDY)
                for name in dict.fromkeys(names)
            )
        return problems

    def find_warnings(self, required_variables: Collection[str]) -> list[str]:
        templates = iterate_leaves(self.argument_templates)
        return [
            describe_optional_variable(name, "passes null in arguments")
            for name in find_optional_variables(
                templates, self.compiled.compiler.build_requirements()
            )
            if name not in required_variables
        ]
