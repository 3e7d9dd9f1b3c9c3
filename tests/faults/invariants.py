"""The invariants after the load has stopped, checked through the API and at the upstream."""

from collections import Counter
from dataclasses import dataclass, field

from tests.faults.approval_invariants import check_approvals
from tests.faults.approval_load import HELD_KINDS
from tests.faults.load_request import build_token
from tests.faults.oauth_invariants import check_grants
from tests.faults.oauth_load import get_account
from tests.faults.reads import get_run_outcome, list_all_pages, poll_until_final

# An audit record may be lost only if its process was killed within this time of the call.
WINDOW_SECONDS = 1
_CALLERS = {"turn": "turns", "job": "forms"} | dict.fromkeys(
    ("call", "mcp", "held_call", "oauth_call"), "gateway"
)
# The only outcomes other than completion that a fault may cause for accepted work.
_ALLOWED_FAILURE_OUTCOMES = {"outcome_unknown", "abandoned", "failed"}


@dataclass
class InvariantReport:
    violations: list = field(default_factory=list)
    outcome_counts: Counter = field(default_factory=Counter)  # By request kind and outcome.
    # From each unaudited call to the kill.
    unaudited_gap_seconds: list = field(default_factory=list)
    refresh_count: int = 0
    # From the rotation of each lost grant's refresh token to the kill.
    lost_grant_gap_seconds: list = field(default_factory=list)


def check_invariants(load, kills=()):
    """Check the invariants of `load`. `kills` has the name and time of each killed process."""
    invariant_report = InvariantReport([f"the load raised {error!r}" for error in load.errors])
    disconnected_accounts = check_grants(load, kills, invariant_report)
    completed = check_approvals(load, invariant_report)
    load_requests = [request for request in load.load_requests if request.kind not in HELD_KINDS]
    accepted = [load_request for load_request in load_requests if load_request.accepted]
    outcomes = poll_until_final(
        lambda: _collect_outcomes(load, accepted), lambda outcomes: "open" not in outcomes.values()
    )
    arrival_counts, arrival_times = (
        Counter(n for n, *_ in load.arrivals),
        {n: at for n, _, at in load.arrivals},
    )
    add_error = invariant_report.violations.append
    for n, token, _ in load.arrivals:
        if token != build_token(n) or arrival_counts[n] > 1:
            add_error(f"call {n} came {arrival_counts[n]} times, with {token}")
    for load_request in load_requests:
        outcome = outcomes.get(load_request.n) or f"refused ({load_request.status or 'no reply'})"
        invariant_report.outcome_counts[load_request.kind, outcome] += 1
        if (
            load_request.error_code == "connection_required"
            and get_account(load_request.n) in disconnected_accounts
        ):
            continue
        if load_request.status == 500 or 400 <= load_request.status < 500:
            add_error(
                f"{load_request.kind} {load_request.n} got {load_request.status}: "
                f"{load_request.body}"
            )
        elif load_request.accepted and outcome not in {"completed", *_ALLOWED_FAILURE_OUTCOMES}:
            add_error(f"{load_request.kind} {load_request.n} was accepted, and is {outcome}")
    completed += [s for s in accepted if outcomes[s.n] == "completed" and s.kind != "declaration"]
    for load_request in completed:
        if load_request.n not in arrival_times:
            add_error(f"{load_request.kind} {load_request.n} completed with no upstream call")
    _check_audit(
        load, [s for s in completed if s.n in arrival_times], arrival_times, kills, invariant_report
    )
    return invariant_report


def _check_audit(load, completed, arrival_times, kills, invariant_report):
    def find_unaudited():
        entries = [
            e for api in load.clients for e in list_all_pages(api, "/audit", type="tool.called")
        ]
        # The launch of a job has a record too, in the same trace.
        calls = [e for e in entries if e["outcome"] == "ok" and not e["tool"].startswith("forms__")]
        traces = Counter(call["trace_id"] for call in calls)
        return [load_request for load_request in completed if traces[load_request.trace] != 1]

    def get_gap_to_kill(load_request):
        caller = _CALLERS.get(load_request.kind, "scheduler")
        direct = caller == "gateway"
        process_prefix, ended = (
            (load_request.gateway, load_request.ended)
            if direct
            else (caller, arrival_times[load_request.n])
        )
        gaps = [at - ended for name, at in kills if name.startswith(process_prefix)]
        return next((max(gap, 0) for gap in gaps if abs(gap) < WINDOW_SECONDS), None)

    for load_request in poll_until_final(
        find_unaudited, lambda unaudited: None not in map(get_gap_to_kill, unaudited)
    ):
        if (gap := get_gap_to_kill(load_request)) is None:
            invariant_report.violations.append(
                f"{load_request.kind} {load_request.n} completed, without one audit record"
            )
        else:
            invariant_report.unaudited_gap_seconds.append(gap)


def _collect_outcomes(load, accepted):
    outcomes = {}
    for org, api in enumerate(load.clients):
        runs = list_all_pages(api, "/runs")
        by_id = {run["id"]: get_run_outcome(run) for run in runs}
        by_id |= {record["id"]: "completed" for record in list_all_pages(api, "/toolsets")}
        by_id |= {record["id"]: "open" for record in list_all_pages(api, "/schedules")}
        for schedule, count in Counter(run["schedule"] for run in runs if run["schedule"]).items():
            assert count == 1, f"The schedule {schedule} made {count} runs"
        runs_by_schedule = {run["schedule"]: run for run in runs if run["schedule"] in by_id}
        by_id |= {schedule: get_run_outcome(run) for schedule, run in runs_by_schedule.items()}
        for load_request in accepted:
            if load_request.org != org:
                continue
            if load_request.kind == "job":
                outcomes[load_request.n] = _get_job_outcome(api, load_request)
            elif load_request.kind in _CALLERS:
                outcomes[load_request.n] = (
                    "completed" if f"done {load_request.n}" in str(load_request.body) else "failed"
                )
            else:
                outcomes[load_request.n] = by_id.get(load_request.body["id"], "lost")
                # A schedule's run has a trace of its own.
                load_request.trace = runs_by_schedule.get(load_request.body["id"], {}).get(
                    "trace_id", load_request.trace
                )
    return outcomes


def _get_job_outcome(api, load_request):
    response = api.get(f"/api/v2/job/{load_request.body['id']}")
    assert response.status_code in (200, 404), response.text
    status = response.json().get("status", "lost")
    return {"running": "open", "success": "completed"}.get(status, status)
