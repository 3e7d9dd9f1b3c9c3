"""A run of an evaluation suite."""

from pydantic import Field

from sidelane_contracts.runs import RunKind
from sidelane_contracts.stored import StoredMessage
from sidelane_validation.evaluation import Scenario


class EvaluationInput(StoredMessage):
    agent: str = Field(alias="agent")
    model: str | None = Field(alias="model")
    # A snapshot of the scenarios at submission, by id.
    scenarios: dict[str, Scenario] = Field(alias="scenarios", repr=False)


EVALUATION = RunKind("evaluation", EvaluationInput)
