"""A script: Python that runs in a sandbox and may call the tools that it lists."""

from collections.abc import Sequence
from functools import cached_property

from pydantic import Field

from sidelane_core.limits import Limits
from sidelane_validation.composite.composition import (
    CompiledComposition,
    Composition,
    ReadOnlyFlag,
    ToolDependency,
)
from sidelane_validation.parameters import NO_PARAMETERS, Parameters, Schema
from sidelane_validation.templates import TemplateCompiler


class Script(Composition):
    collection = "scripts"
    id_prefix = "scr"
    tool_prefix = "script"
    dependencies_field = "tools"

    parameters: Schema = NO_PARAMETERS
    source: str = Field(min_length=1, description="Its last expression is the result.")
    tools: list[str] = Field([], max_length=1000, description="What `call_tool` may reach.")
    timeout_seconds: float = Field(30, gt=0, strict=True, description="Its tools' time included.")
    read_only: ReadOnlyFlag = False

    @cached_property
    def compiled(self) -> CompiledComposition:
        argument_names = Parameters(self.parameters).names
        compiler = TemplateCompiler(self.install_values, self.call_variables, argument_names)
        return CompiledComposition([ToolDependency(tool, {}) for tool in self.tools], compiler)

    def check_rules(self, limits: Limits) -> None:
        super().check_rules(limits)
        limits.check_timeout(self.timeout_seconds)
        Parameters(self.parameters).check_schema()
        self.compiled.compiler.check_placeholders(limits, allow_unused=True)

    def get_tool_dependencies(self) -> Sequence[str]:
        return self.tools
