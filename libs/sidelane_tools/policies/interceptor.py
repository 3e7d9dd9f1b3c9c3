"""Enforces an organisation's policies on each tool call."""

from functools import partial

from sidelane_contracts.calls import ToolCall
from sidelane_core.errors import ServiceError
from sidelane_runtime.lifecycle import Runtime
from sidelane_tools.catalog import Catalog
from sidelane_tools.policies.approval_gate import ApprovalGate
from sidelane_tools.policies.evaluation import Match, PolicyEvaluator, find_rules
from sidelane_tools.policies.untrusted_marks import BatchedUntrustedMarks
from sidelane_tools.prepared_call import AfterCallHook, PreparedCall


class PolicyInterceptor:
    def __init__(self, runtime: Runtime, catalog: Catalog) -> None:
        self._bus = runtime.bus
        self._catalog = catalog
        self._approvals = ApprovalGate(runtime, catalog)
        self._marks = BatchedUntrustedMarks(runtime.store, runtime.tasks)
        self._evaluator = PolicyEvaluator(self._marks)

    async def check_call(self, call: PreparedCall) -> AfterCallHook | None:
        snapshot = self._catalog.get_snapshot(call.caller.org)
        policy_set = snapshot.policy_set
        if not policy_set.policies or not (tool_rules := find_rules(policy_set, call)):
            return None
        matches = await self._evaluator.find_matches(snapshot, call, tool_rules)
        if not matches:
            return None
        if denials := [match for match in matches if match.is_denial]:
            # A policy's own message is more useful than another's failure.
            raise _make_denial(min(denials, key=lambda match: match.failure is not None))
        approval_policies = {
            policy.name: policy
            for policy, _, _ in matches
            if policy.spec.effect == "require_approval"
        }
        if approval_policies and not call.has_started:
            policies = [approval_policies[name] for name in sorted(approval_policies)]
            await self._approvals.require_approval(call, policies, await self._fetch_revision(call))
        if any(match.policy.spec.effect == "mark_untrusted" for match in matches):
            return partial(self._mark_untrusted, call)
        return None

    async def _fetch_revision(self, call: PreparedCall) -> str:
        target = call.target
        if target.fetch_revision is None:
            return ""
        request = ToolCall(
            caller=call.caller.model_copy(update={"subject_token": None}),
            tool=target.name,
            ref=target.ref,
            arguments=call.target_arguments,
            variables=call.target_variables,
        )
        return await target.fetch_revision(self._bus, request)

    async def _mark_untrusted(self, call: PreparedCall) -> None:
        try:
            await self._marks.mark_caller(call.caller)
        except ServiceError:
            if call.tool.idempotent:
                raise
            message = (
                "The tool may have run. Its result is withheld, "
                "because the conversation could not be marked as untrusted."
            )
            raise ServiceError("outcome_unknown", message) from None


def _make_denial(match: Match) -> ServiceError:
    name, message = match.policy.name, match.policy.spec.message
    if match.failure:
        reason = f"The policy {name} denies this call because its condition failed"
        message = f"{reason}: {match.failure}. {message}".strip()
    message = message or f"The policy {name} denies this call."
    return ServiceError("policy_denied", message, extensions={"policy": name})
