"""A policy: a rule that denies or holds tool calls, or marks their results as untrusted."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from pydantic import Field

from sidelane_core.errors import make_validation_error
from sidelane_core.limits import Limits
from sidelane_validation.declaration import Declaration
from sidelane_validation.identity import Glob
from sidelane_validation.policy_condition import Condition

type Effect = Literal["deny", "require_approval", "mark_untrusted"]
type Approver = Literal["reviewer", "caller"]


class ToolPolicy(Declaration):
    collection = "policies"
    id_prefix = "pol"

    tools: tuple[Glob, ...] = Field(
        min_length=1, max_length=1000, description="Globs of the tools that it applies to."
    )
    when: str = Field(
        "true",
        max_length=4096,
        description="A CEL expression over tool, arguments, caller, variables and conversation.",
    )
    effect: Effect
    approver: Approver = Field("reviewer", description="Who decides, for require_approval.")
    message: str = Field("", max_length=1000, description="Shown to the caller or the model.")
    notify: str | None = Field(
        None, max_length=512, description="A tool that is called for each approval request."
    )

    @cached_property
    def condition(self) -> Condition:
        return Condition(self.when)

    def check_rules(self, limits: Limits) -> None:
        self.condition.check_source()
        if self.effect != "require_approval":
            for field, is_set in ("approver", self.approver != "reviewer"), ("notify", self.notify):
                if is_set:
                    raise make_validation_error(
                        field, f"{field} applies only to the effect require_approval."
                    )

    def get_tool_dependencies(self) -> Sequence[str]:
        return [self.notify] if self.notify else []
