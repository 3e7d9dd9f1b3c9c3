"""An organisation's policies, indexed by the tools that they apply to."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from sidelane_runtime.records import Record
from sidelane_validation.identity import compile_globs
from sidelane_validation.policy import ToolPolicy
from sidelane_validation.policy_condition import MAX_INLINE_COST, Condition, evaluate_condition


class Rule(NamedTuple):
    """A policy as it applies to one tool."""

    policy: Record[ToolPolicy]
    # None if the policy matches every call of the tool.
    condition: Condition | None


class PolicySet:
    def __init__(self, policies: Iterable[Record[ToolPolicy]]) -> None:
        self.policies = sorted(policies, key=attrgetter("name"))
        self.can_mark = any(policy.spec.effect == "mark_untrusted" for policy in self.policies)
        self.reads_key_name = any(
            policy.spec.condition.reads_field("caller", "key_name") for policy in self.policies
        )
        # The call variables that any condition reads.
        self.variable_names = frozenset(
            name
            for policy in self.policies
            for name in policy.spec.condition.fields.get("variables") or ()
        )
        self._rules: dict[tuple[str, bool], Sequence[Rule]] = {}

    def get_rules(self, tool_name: str, read_only: bool) -> Sequence[Rule]:
        """Return the rules that can match a call of `tool_name`, which must name a real tool."""
        rules = self._rules.get((tool_name, read_only))
        if rules is None:
            rules = list(self._build_rules(tool_name, read_only))
            self._rules[tool_name, read_only] = rules
        return rules

    def _build_rules(self, tool_name: str, read_only: bool) -> Iterator[Rule]:
        context = {"tool": {"name": tool_name, "read_only": read_only}}
        for policy in self.policies:
            if not compile_globs(policy.spec.tools)(tool_name):
                continue
            condition = policy.spec.condition
            outcome: bool | str = condition.is_always_true or "unknown"
            # CEL's `&&` and `||` ignore an undefined operand only if the other decides the value.
            if (
                "tool" in condition.fields
                and condition.estimate_cost(len(tool_name)) <= MAX_INLINE_COST
            ):
                outcome = evaluate_condition(condition.source, context)
            if outcome is not False:
                yield Rule(policy, None if outcome is True else condition)
