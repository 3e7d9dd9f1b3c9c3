"""The invariants of held calls: decisions persist, and only an approved payload is sent."""

from collections import defaultdict

from tests.faults.approval_load import UPSTREAM_PATH, build_approved_arguments
from tests.faults.reads import get_run_outcome, list_all_pages, poll_until_final

_STATUSES_BY_DECISION = {"approve": ("approved", "used"), "reject": ("rejected",)}
_RUN_OUTCOMES_BY_DECISION = {
    "approve": ("completed", "outcome_unknown"),
    "reject": ("policy_denied",),
    None: ("awaiting_approval",),
}
_ERROR_CODES_BY_DECISION = {
    "approve": "approval_required",
    "reject": "policy_denied",
    None: "approval_required",
}


def check_approvals(load, invariant_report):
    """Add the outcomes and violations to `invariant_report`. Return the completed requests."""
    held_calls, completed_requests = load.approvals.held_calls, []
    held_runs = [c for c in held_calls if c.request.kind == "held_run" and c.request.accepted]
    run_outcomes = poll_until_final(
        lambda: _read_run_outcomes(load),
        lambda outcomes: all(_is_run_settled(held_run, outcomes) for held_run in held_runs),
    )
    statuses = {
        approval["id"]: approval["status"]
        for api in load.clients
        for approval in list_all_pages(api, "/approvals")
    }
    payloads = defaultdict(list)
    for upstream_request in load.upstream.requests:
        if upstream_request.path == UPSTREAM_PATH:
            payloads[upstream_request.json()["n"]].append(upstream_request.json())
    for held_call in held_calls:
        request, status = held_call.request, statuses.get(held_call.approval_id, "lost")
        violations = list(_find_payload_violations(held_call, payloads[request.n]))
        if request.is_inconclusive and request.status != 500:
            outcome = f"refused ({request.status or 'no reply'})"
        elif not held_call.approval_id:
            outcome = "not held"
            violations.append(f"got {request.status}, and no approval: {request.body}")
        else:
            violations += _find_decision_violations(held_call, status)
            if request.kind == "held_run":
                outcome = run_outcomes.get(request.body["id"], "lost")
                if not _is_run_settled(held_call, run_outcomes):
                    violations.append(f"has the decision {held_call.decision}, and is {outcome}")
                successful_request = request
            else:
                violations += _find_repetition_violations(held_call, status)
                successful_request = _find_successful_request(held_call)
                outcome = "completed" if successful_request else _get_call_outcome(status)
            if outcome == "completed":
                completed_requests.append(successful_request)
        invariant_report.outcome_counts[request.kind, outcome] += 1
        invariant_report.violations += [f"{request.kind} {request.n} {v}" for v in violations]
    return completed_requests


def _find_payload_violations(held_call, payloads):
    is_approved = held_call.decision == "approve" and held_call.decision_request
    if payloads and not is_approved:
        yield "reached the upstream without an approval"
    elif payloads not in ([], [held_call.reviewed_arguments]):
        yield f"was approved as {held_call.reviewed_arguments}, and sent as {payloads}"


def _find_decision_violations(held_call, status):
    if held_call.decision is None:
        if status != "pending":
            yield f"was not decided, and its approval is {status}"
        return
    if held_call.reviewed_arguments != build_approved_arguments(held_call.request.n):
        yield f"was shown to the reviewer as {held_call.reviewed_arguments}"
    if not held_call.decision_request.accepted:
        yield f"could not be decided: {held_call.decision_request.body}"
    elif status not in _STATUSES_BY_DECISION[held_call.decision]:
        yield f"has the acknowledged decision {held_call.decision}, and its approval is {status}"


def _find_repetition_violations(held_call, status):
    if held_call.altered_request.error_code != "approval_required":
        yield f"was not held with altered arguments: {held_call.altered_request.body}"
    attempts = held_call.repeated_requests
    for attempt in attempts:
        is_expected_error = attempt.error_code == _ERROR_CODES_BY_DECISION[held_call.decision]
        if attempt.status == 500 or (400 <= attempt.status < 500 and not is_expected_error):
            yield f"got {attempt.status} when it was repeated: {attempt.body}"
    if held_call.decision != "approve" or _find_successful_request(held_call):
        return
    if status != "used":
        yield f"did not run, although its approval is {status}"
    # 503 and a hold both state that the tool did not run, so neither may consume the approval.
    elif all(attempt.status in (403, 503) for attempt in attempts):
        yield f"lost its approval without running: {[attempt.body for attempt in attempts]}"


def _find_successful_request(held_call):
    return next((attempt for attempt in held_call.repeated_requests if attempt.accepted), None)


def _get_call_outcome(approval_status):
    outcomes = {"pending": "awaiting_approval", "rejected": "policy_denied"}
    return outcomes.get(approval_status, "outcome_unknown")


def _is_run_settled(held_run, run_outcomes):
    outcome = run_outcomes.get(held_run.request.body["id"])
    return outcome in _RUN_OUTCOMES_BY_DECISION[held_run.decision]


def _read_run_outcomes(load):
    runs = [run for api in load.clients for run in list_all_pages(api, "/runs")]
    return {run["id"]: get_run_outcome(run) if run["ended_at"] else run["status"] for run in runs}
