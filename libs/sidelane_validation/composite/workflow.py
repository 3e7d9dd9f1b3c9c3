"""A workflow: a dependency graph of tool calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StringConstraints

from sidelane_core.errors import make_validation_error
from sidelane_core.json_pointer import resolve_path
from sidelane_core.limits import Limits
from sidelane_validation.composite.composition import (
    CompiledComposition,
    Composition,
    ReadOnlyFlag,
    ToolDependency,
    iter_placeholder_names,
)
from sidelane_validation.locations import ParameterLocation
from sidelane_validation.parameters import NO_PARAMETERS, Parameters, Schema
from sidelane_validation.template_lint import ARGUMENT_PLACEHOLDER
from sidelane_validation.templates import (
    ABSENT,
    Placeholder,
    Template,
    TemplateCompiler,
    TemplateValues,
    get_sole_placeholder,
    render_json,
)

StepId = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]

_STEP_REFERENCE_PREFIX = "steps."


class Comparison(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    value: str
    equals: Any
    negate: StrictBool = False


class Step(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    id: StepId
    tool: str = Field(max_length=512)
    arguments: dict[str, Any] = {}
    needs: list[str] = Field([], description="Beside the steps whose results it uses.")
    condition: StrictBool | str | Comparison = Field(True, alias="if")
    retries: int = Field(0, ge=0, le=10, strict=True)


@dataclass(frozen=True)
class CompiledStep:
    step: Step
    arguments: dict[str, Any]
    # One operand that must be truthy, or two operands to compare.
    condition: list[Any]
    needs: frozenset[str]

    def should_run(self, values: TemplateValues) -> bool:
        operands = [render_json(part, values) for part in self.condition]
        value, *other = (None if operand is ABSENT else operand for operand in operands)
        if isinstance(condition := self.step.condition, Comparison):
            # In Python, True == 1 and False == 0.
            is_equal = value == other[0] and isinstance(value, bool) == isinstance(other[0], bool)
            return is_equal != condition.negate
        return bool(value)


@dataclass(frozen=True)
class CompiledWorkflow(CompiledComposition):
    steps: Mapping[str, CompiledStep]
    output: Any


class _WorkflowTemplateCompiler(TemplateCompiler):
    """Treats a step's result like an argument: substituted last, and never parsed as syntax."""

    def parse_placeholder(self, token: str) -> Placeholder | None:
        if token.startswith(_STEP_REFERENCE_PREFIX):
            return Placeholder("argument", token)
        return super().parse_placeholder(token)

    def compile_text(self, text: str, location: ParameterLocation) -> Template:
        template = super().compile_text(text, location)
        # A misspelt placeholder would otherwise reach the tool as literal text.
        if template == (text,) and ARGUMENT_PLACEHOLDER.fullmatch(text):
            message = f"{text} is not a placeholder. Use a {{name}} from parameters, or {{@name}}."
            raise make_validation_error("parameters", message)
        return template


class Workflow(Composition):
    collection = "workflows"
    id_prefix = "wfl"
    tool_prefix = "workflow"
    dependencies_field = "steps"

    parameters: Schema = NO_PARAMETERS
    steps: list[Step] = Field(min_length=1, max_length=1000)
    output: Any = Field(None, description="A template. By default, each step's result by its id.")
    timeout_seconds: float = Field(
        300, gt=0, le=3600, strict=True, description="Its deadline when it is called as a tool."
    )
    read_only: ReadOnlyFlag = False

    @cached_property
    def compiled(self) -> CompiledWorkflow:
        argument_names = Parameters(self.parameters).names
        compiler = _WorkflowTemplateCompiler(
            self.install_values, self.call_variables, argument_names
        )
        steps = {step.id: _compile_step(step, compiler) for step in self.steps}
        dependencies = [
            ToolDependency(compiled_step.step.tool, compiled_step.arguments)
            for compiled_step in steps.values()
        ]
        return CompiledWorkflow(
            dependencies, compiler, steps, compiler.compile_json(self.output, "output")
        )

    def build_step_sorter(self) -> TopologicalSorter[str]:
        sorter = TopologicalSorter(
            {step_id: compiled_step.needs for step_id, compiled_step in self.compiled.steps.items()}
        )
        sorter.prepare()
        return sorter

    def check_rules(self, limits: Limits) -> None:
        super().check_rules(limits)
        Parameters(self.parameters).check_schema()
        steps = self.compiled.steps
        if len(steps) < len(self.steps):
            raise make_validation_error("steps", "Two steps have the same id.")
        for step_id, compiled_step in steps.items():
            for unknown_id in sorted(compiled_step.needs - steps.keys()):
                raise make_validation_error(
                    "steps", f"The step {step_id} needs {unknown_id}, which is not a step."
                )
        for unknown_id in sorted(
            _find_referenced_steps(self.compiled.output, "output") - steps.keys()
        ):
            raise make_validation_error(
                "output", f"The output uses {unknown_id}, which is not a step."
            )
        try:
            self.build_step_sorter()
        except CycleError as error:
            raise make_validation_error(
                "steps", f"The steps form a cycle: {', '.join(error.args[1])}."
            ) from None
        self.compiled.compiler.check_placeholders(limits, allow_unused=True)

    def get_tool_dependencies(self) -> Sequence[str]:
        return sorted({step.tool for step in self.steps})


def _compile_step(step: Step, compiler: TemplateCompiler) -> CompiledStep:
    arguments = compiler.compile_json(step.arguments, "steps")
    declared_condition = step.condition
    parts = (
        [declared_condition.value, declared_condition.equals]
        if isinstance(declared_condition, Comparison)
        else [declared_condition]
    )
    condition = compiler.compile_json(parts, "steps")
    # Any other text, such as "{a} == 1", would always count as true.
    if isinstance(condition[0], tuple) and not get_sole_placeholder(condition[0]):
        message = (
            f'The if of {step.id} must be one placeholder, or {{"value": ..., "equals": ...}}.'
        )
        raise make_validation_error("steps", message)
    needs = _find_referenced_steps([arguments, condition], "steps").union(step.needs)
    return CompiledStep(step, arguments, condition, needs)


def resolve_step_references(
    compiled: Any, results: Mapping[str, Any], headers: Mapping[str, Mapping[str, str]]
) -> dict[str, Any]:
    """Resolve each `{steps...}` placeholder in `compiled`, or to `ABSENT`. Keys are step ids."""
    step_results = {}
    for name in iter_placeholder_names(compiled, "argument"):
        if name.startswith(_STEP_REFERENCE_PREFIX):
            _, step, source, *path = name.split(".")
            if source == "result":
                step_results[name] = resolve_path(results, [step, *path], ABSENT)
            else:
                step_results[name] = _get_header(headers.get(step, {}), ".".join(path))
    return step_results


def _get_header(headers: Mapping[str, str], name: str) -> Any:
    return next((value for key, value in headers.items() if key.lower() == name.lower()), ABSENT)


def _is_valid_reference(path: list[str]) -> bool:
    is_header = path[2:3] == ["headers"] and any(path[3:])
    return (is_header or path[2:3] == ["result"]) and "[" not in "".join(path)


def _find_referenced_steps(compiled: Any, field: str) -> frozenset[str]:
    paths = [
        n.split(".")
        for n in iter_placeholder_names(compiled, "argument")
        if n.startswith(_STEP_REFERENCE_PREFIX)
    ]
    if not all(map(_is_valid_reference, paths)):
        message = (
            "A step's result is written {steps.ID.result} or {steps.ID.result.items.0.name}, "
            "and a response header {steps.ID.headers.Location}."
        )
        raise make_validation_error(field, message)
    return frozenset(path[1] for path in paths)
