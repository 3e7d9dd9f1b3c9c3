"""A short seeded round of `python -m tests.faults`, without its recovery time limit."""

import contextlib
import math

import pytest

from tests.faults import chaos
from tests.faults.approval_load import HELD_KINDS
from tests.faults.invariants import check_invariants
from tests.faults.load import MIX, LoadGenerator
from tests.faults.load_request import build_token
from tests.harness.cluster import Cluster

pytestmark = pytest.mark.timing

SEED = 6161


@pytest.mark.timeout(600)
def test_no_request_is_lost_duplicated_or_given_another_token_under_faults(tmp_path):
    faults = chaos.plan_faults(SEED, 6)
    assert {"gateway", "scheduler", "nats", "mongodb"} <= {fault.kind for fault in faults}
    with (
        contextlib.closing(Cluster(tmp_path)) as cluster,
        contextlib.closing(LoadGenerator(cluster)) as load,
    ):
        first = {kind: load.send_load_request(kind) for kind in MIX}
        assert check_invariants(load).outcome_counts == {(kind, "completed"): 1 for kind in MIX}

        # Every decision is covered, whichever kinds the random mix selects.
        for kind in HELD_KINDS * 4:
            load.send_load_request(kind)
        load.start(per_second=5)
        chaos.inject_faults(load, faults)
        load.stop()
        assert [fault for fault in faults if math.isinf(fault.recovery_seconds)] == []
        assert check_invariants(load, chaos.list_kills(faults)).violations == []

        # Verify that the invariant check detects violations.
        run, call = first["run"], first["call"]
        cluster.db.runs.delete_one({"_id": run.body["id"]})
        load.arrivals.append((call.n, build_token(run.n), call.ended))
        approved_call = load.approvals.held_calls[0]
        cluster.db.approvals.delete_one({"_id": approved_call.approval_id})
        approved_call.reviewed_arguments = {"amount": 1}
        server = load.oauth.server
        refresh_token = next(iter(server.refresh_tokens))
        server.redemption_times[refresh_token] = [0, 1]
        account = server.refresh_tokens[refresh_token].account
        problems = check_invariants(load, chaos.list_kills(faults)).violations
        assert f"run {run.n} was accepted, and is lost" in problems
        assert f"call {call.n} came 2 times, with {build_token(run.n)}" in problems
        assert f"a refresh token of {account} was redeemed 2 times" in problems
        for problem in "has the acknowledged decision approve", "was approved as {'amount': 1}":
            assert f"held_call {approved_call.request.n} {problem}" in "\n".join(problems)
