"""Evaluation suites, their scenarios, and the assertions on an agent's output."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.limits import Limits
from sidelane_core.sensitive_values import Scalar, Secret, Variables
from sidelane_validation.declaration import Declaration
from sidelane_validation.parameters import Parameters

_STRING_AS_LIST = BeforeValidator(lambda raw: [raw] if isinstance(raw, str) else raw)
_STRING_AS_NAME = BeforeValidator(lambda raw: {"name": raw} if isinstance(raw, str) else raw)
Texts = Annotated[list[Annotated[str, StringConstraints(min_length=1)]], _STRING_AS_LIST]


class RecordedCall(NamedTuple):
    name: str
    arguments: dict[str, Any]
    failed: bool
    # The tool's full name if a toolset renamed it, and the core tool that relayed the call.
    other_names: tuple[str, ...] = ()

    def has_name(self, name: str) -> bool:
        return name == self.name or name in self.other_names


class ExpectedCall(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    arguments: dict[str, Any] = Field({}, description="The call may have more.")

    def find_failure(self, calls: Sequence[RecordedCall]) -> str | None:
        calls_with_name = [call for call in calls if call.has_name(self.name)]
        matching_calls = [
            call for call in calls_with_name if self.arguments.items() <= call.arguments.items()
        ]
        if not calls_with_name:
            return f"{self.name} was not called."
        if not matching_calls:
            return f"{self.name} was called with other arguments."
        return (
            f"{self.name} was called, and failed."
            if all(c.failed for c in matching_calls)
            else None
        )


class Expectation(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    equals: str | None = Field(None, description="The whole answer, but for space at its ends.")
    contains: Texts = Field([], description="In any letter case.")
    not_contains: Texts = []
    matches: str | None = Field(None, description="A regular expression, found anywhere.")
    tools_called: Annotated[list[Annotated[ExpectedCall, _STRING_AS_NAME]], _STRING_AS_LIST] = []
    tools_not_called: Texts = []

    @cached_property
    def pattern(self) -> Parameters:
        """`matches` as a schema, so that the time limit of argument validation applies."""
        return Parameters({"properties": {"answer": {"pattern": self.matches or ""}}}, "expect")

    def iter_failures(
        self, answer: str, calls: Sequence[RecordedCall], pattern_error: str | None
    ) -> Iterator[str]:
        """Yield each failed assertion. `pattern_error` is the result of validating `pattern`."""
        if self.equals is not None and answer.strip() != self.equals.strip():
            yield f"The answer is not {_quote_text(self.equals)}."
        casefolded_text = answer.casefold()
        for text in self.contains:
            if text.casefold() not in casefolded_text:
                yield f"The answer does not contain {_quote_text(text)}."
        for text in self.not_contains:
            if text.casefold() in casefolded_text:
                yield f"The answer contains {_quote_text(text)}."
        if pattern_error:
            yield pattern_error
        yield from filter(None, (expected.find_failure(calls) for expected in self.tools_called))
        for name in self.tools_not_called:
            if any(call.has_name(name) for call in calls):
                yield f"{name} was called."


class EvalSuite(Declaration):
    collection = "eval_suites"
    id_prefix = "evs"

    description: str = ""
    agent: str | None = Field(None, description="An agent's name or id. A run may name another.")

    def get_tool_dependencies(self) -> Sequence[str]:
        return [f"agent__{self.agent}"] if self.agent else []


class Scenario(Declaration):
    collection = "eval_scenarios"
    id_prefix = "scn"
    # An earlier version would still expose a value whose name has become secret.
    has_version_history = False

    name: Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f/]{1,200}$")]
    input: Annotated[str | list[dict[str, Any]], Field(min_length=1)]
    tool_variables: dict[str, Any] = Field({}, description="Test data that readers can see.")
    tool_variable_secrets: dict[str, Secret] = Field(
        {},
        exclude_if=lambda secrets: not secrets,
        description="Write-only values, which are stored encrypted and masked in tool results.",
    )
    agent_variables: dict[str, Scalar] = Field({}, description="For the agent's instructions.")
    expect: Expectation = Expectation()

    def check_rules(self, limits: Limits) -> None:
        secrets = {
            n: "" if s.is_unchanged else s.reveal() for n, s in self.tool_variable_secrets.items()
        }
        Variables.from_request(merge_secrets(self.tool_variables, secrets), limits)
        try:
            self.expect.pattern.check_schema()
        except ServiceError:
            raise make_validation_error(
                "expect", "expect.matches is not a regular expression.", path="expect.matches"
            ) from None

    def get_schemas(self) -> Sequence[Parameters]:
        return [self.expect.pattern]


def merge_secrets(tool_variables: Mapping[str, Any], secrets: Mapping[str, str]) -> dict[str, Any]:
    if duplicates := tool_variables.keys() & secrets.keys():
        message = f"{min(duplicates)} is in both tool_variables and tool_variable_secrets."
        raise make_validation_error("tool_variable_secrets", message)
    return {**tool_variables, **secrets}


def _quote_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
