"""Finds the policies that match a call, in bounded time and memory."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from pydantic_core import to_json

from sidelane_contracts.caller import Caller
from sidelane_runtime.identity import find_owner
from sidelane_runtime.limited_pool import LimitedPool, limit_resources
from sidelane_runtime.records import Record
from sidelane_tools.catalog import CatalogSnapshot
from sidelane_tools.policies.policy_set import PolicySet, Rule
from sidelane_tools.policies.untrusted_marks import UntrustedMarks
from sidelane_tools.prepared_call import PreparedCall
from sidelane_tools.tool import Tool
from sidelane_validation.identity import Key
from sidelane_validation.issuer import Issuer
from sidelane_validation.policy import ToolPolicy
from sidelane_validation.policy_condition import (
    MAX_INLINE_COST,
    Condition,
    convert_context,
    evaluate_condition,
)
from sidelane_validation.users import UserAccount

# Converting a value for CEL costs this much per byte of its JSON, in units of `estimate_cost`.
_CONVERSION_COST_PER_BYTE = 50
_CPU_SECONDS = 1.0
_MEMORY_LIMIT_BYTES = 256 * 2**20
_LIMIT_EXCEEDED = "it exceeded the time or memory limit"

_pool = LimitedPool(2, "evaluate the policies")


class ToolRules(NamedTuple):
    """The rules for `name`, which is the tool that a call names or one behind it."""

    name: str
    tool: Tool
    arguments: dict[str, Any]
    rules: Sequence[Rule]


class Match(NamedTuple):
    policy: Record[ToolPolicy]
    tool_name: str
    # Why the condition has no value, if it failed.
    failure: str | None = None

    @property
    def is_denial(self) -> bool:
        return self.failure is not None or self.policy.spec.effect == "deny"


def find_rules(policy_set: PolicySet, call: PreparedCall) -> list[ToolRules]:
    named_tool = call.tool
    if named_tool.is_exempt_from_policies:
        return []
    tool_rules = []
    for tool, arguments in (named_tool, call.arguments), *call.delegates:
        if rules := policy_set.get_rules(tool.name, tool.read_only):
            tool_rules.append(ToolRules(tool.name, tool, arguments, rules))
    name = named_tool.policy_name
    if (
        name
        and name != named_tool.name
        and (rules := policy_set.get_rules(name, named_tool.read_only))
    ):
        tool_rules.append(ToolRules(name, named_tool, call.arguments, rules))
    return tool_rules


class PolicyEvaluator:
    def __init__(self, marks: UntrustedMarks) -> None:
        self._marks = marks
        self._is_watching_keys = False

    async def find_matches(
        self,
        snapshot: CatalogSnapshot,
        call: PreparedCall,
        tool_rules: Sequence[ToolRules],
        is_untrusted: bool | None = None,
    ) -> list[Match]:
        """Return the rules whose condition is true or fails. `is_untrusted` overrides the mark."""
        matches: list[Match] = []
        deferred: list[tuple[Match, str, dict[str, Any]]] = []
        remaining_cost: float = MAX_INLINE_COST
        # The values of `caller` and `conversation` need a lookup, so they are added on first use.
        shared: dict[str, Mapping[str, Any]] = {}
        if is_untrusted is not None:
            shared["conversation"] = {"untrusted": is_untrusted}
        for name, tool, arguments, rules in tool_rules:
            if tool.normalize_arguments:
                arguments = tool.normalize_arguments(arguments)
            # Conditions that read the same fields share one context.
            contexts: dict[Hashable, tuple[dict[str, Any], int]] = {}
            converted_contexts: dict[Hashable, Any] = {}
            for policy, condition in rules:
                if condition is None:
                    matches.append(Match(policy, name))
                    continue
                key = condition.fields_key
                if key not in contexts:
                    if "conversation" in condition.fields and "conversation" not in shared:
                        is_marked = await self._marks.is_untrusted(call.caller)
                        shared["conversation"] = {"untrusted": is_marked}
                    if "caller" in condition.fields and "caller" not in shared:
                        shared["caller"] = await self._describe_caller(snapshot, call.caller)
                    values = {
                        "tool": {"name": name, "read_only": tool.read_only},
                        "arguments": arguments,
                        **shared,
                    }
                    context = _select_fields(snapshot, call, condition, values)
                    if tool is not call.tool and _has_secret(snapshot, call, context):
                        failure = "it reads an argument that an alias fills with a secret"
                        matches.append(Match(policy, name, failure))
                        continue
                    contexts[key] = context, len(to_json(context))
                context, size = contexts[key]
                cost = condition.estimate_cost(size)
                if key not in converted_contexts:
                    cost += _CONVERSION_COST_PER_BYTE * size
                if cost > remaining_cost:
                    deferred.append((Match(policy, name), condition.source, context))
                    continue
                remaining_cost -= cost
                if key not in converted_contexts:
                    converted_contexts[key] = convert_context(context)
                if outcome := evaluate_condition(condition.source, converted_contexts[key]):
                    matches.append(Match(policy, name, None if outcome is True else outcome))
        if deferred:
            matches += await _evaluate_deferred(call.caller.org, deferred)
        return matches

    async def _describe_caller(self, snapshot: CatalogSnapshot, caller: Caller) -> dict[str, Any]:
        registry, owner = snapshot.registry, None
        if snapshot.policy_set.reads_key_name and caller.key:
            if not self._is_watching_keys:
                await registry.watch_collections(Key, UserAccount, Issuer)
                self._is_watching_keys = True
            owner = await find_owner(registry, caller.org, caller.key)
        return {
            "key": caller.key,
            "key_name": owner.name if owner else None,
            "user": caller.user,
            "end_user": caller.end_user,
            "scopes": caller.scopes,
        }


def _select_fields(
    snapshot: CatalogSnapshot,
    call: PreparedCall,
    condition: Condition,
    values: Mapping[str, Mapping[str, Any]],
) -> dict[str, Any]:
    """Select what `condition` reads, since CEL converts the whole context."""
    context: dict[str, Any] = {}
    for name, members in condition.fields.items():
        if name == "variables":
            source: Mapping[str, Any] = call.variables.reveal()
            members = (members or frozenset()) - call.variables.secret_names - snapshot.secret_names
        else:
            source = values[name]
        context[name] = (
            source
            if members is None
            else {member: source[member] for member in members if member in source}
        )
    return context


def _has_secret(snapshot: CatalogSnapshot, call: PreparedCall, context: dict[str, Any]) -> bool:
    """Return True if an argument in `context` that the caller did not send contains a secret."""
    fixed_values = [
        value
        for name, value in context.get("arguments", {}).items()
        if value is not call.arguments.get(name)
    ]
    if not fixed_values:
        return False
    encoded = to_json(fixed_values)
    return any(
        to_json(value).strip(b'"') in encoded
        for name, value in call.variables.reveal().items()
        if value != "" and (name in call.variables.secret_names or name in snapshot.secret_names)
    )


async def _evaluate_deferred(
    org: str, deferred: Sequence[tuple[Match, str, dict[str, Any]]]
) -> list[Match]:
    jobs = [(source, context) for _, source, context in deferred]
    outcomes = await _pool.run_job(org, _evaluate_in_worker, jobs) or [_LIMIT_EXCEEDED] * len(jobs)
    return [
        match if outcome is True else match._replace(failure=outcome)
        for (match, _, _), outcome in zip(deferred, outcomes, strict=True)
        if outcome is not False
    ]


def _evaluate_in_worker(jobs: Sequence[tuple[str, dict[str, Any]]]) -> list[bool | str]:
    # The first evaluation imports `cel`, which must not count against the limit.
    evaluate_condition("true", {})
    with limit_resources(_CPU_SECONDS, _MEMORY_LIMIT_BYTES):
        outcomes: list[bool | str] = []
        # Pickling preserves the identity of a context that consecutive conditions share.
        for _, group in groupby(jobs, key=lambda job: id(job[1])):
            sources, contexts = zip(*group, strict=True)
            converted_context = convert_context(contexts[0])
            outcomes += (evaluate_condition(source, converted_context) for source in sources)
            del converted_context
        return outcomes
