"""Long outages of one component, and the audit records that a SIGKILL loses."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psutil

from tests.faults.invariants import InvariantReport, check_invariants
from tests.faults.load import MIX
from tests.harness import wait_until
from tests.harness.api import create_key_client

TRUSTED_SECONDS = 30
_CALLERS = 8


def read_member_memory_mb(cluster):
    return {
        name: psutil.Process(child.process.pid).memory_info().rss / 2**20
        for name, child in cluster.members.items()
        if child.is_running and not name.startswith("mongodb")
    }


@dataclass
class OutageResult:
    growth_mb: dict
    max_latency_seconds: float
    # Seconds into the outage at which a key was last accepted.
    last_accepted_seconds: float
    catch_up_seconds: float
    invariant_report: InvariantReport


def measure_outage(load, kind, seconds, per_second):
    """Kill every process of `kind` for `seconds` under load, then restart them."""
    cluster, names = load.cluster, load.cluster.list_member_names(kind)
    load.start(per_second, MIX | {"call": 50})
    time.sleep(seconds / 6)
    before, started_at = read_member_memory_mb(cluster), time.time()
    for name in names:
        cluster.signal_member(name, signal.SIGKILL)
    time.sleep(seconds)
    after, ended = read_member_memory_mb(cluster), time.time()
    for name in names:
        cluster.restore_member(name)
    calls = [s for s in load.load_requests if s.kind == "call" and s.accepted and s.ended < ended]
    last = max(calls, key=lambda load_request: load_request.started)
    api = load.clients[last.org]
    wait_until(lambda: api.get(f"/traces/{last.trace}").json().get("tool_calls"), timeout=90)
    catch_up = time.time() - ended
    load.stop()
    cluster.wait_for_members(*names)
    return OutageResult(
        growth_mb={name: after[name] - before[name] for name in after},
        max_latency_seconds=max(
            load_request.ended - load_request.started for load_request in load.load_requests
        ),
        last_accepted_seconds=last.started - started_at,
        catch_up_seconds=catch_up,
        invariant_report=check_invariants(load),
    )


def measure_revocation_delay(load, paused_members=()):
    """Return the seconds for which a revoked key is still accepted by the other gateway.

    `paused_members` are suspended meanwhile, such as every NATS node, to block broadcasts.
    """
    cluster, api = load.cluster, load.clients[1]
    key = create_key_client(cluster, api)
    other_gateway_client = cluster.create_client(key.key, base_url=cluster.urls[1])
    assert other_gateway_client.get("/status").status_code == 200
    try:
        for name in paused_members:
            cluster.signal_member(name, signal.SIGSTOP)
        assert api.delete(f"/keys/{key.record['id']}").status_code == 204
        revoked = time.time()
        assert key.get("/status").status_code == 401
        wait_until(lambda: other_gateway_client.get("/status").status_code == 401, interval=0.01)
        return time.time() - revoked
    finally:
        for name in paused_members:
            cluster.restore_member(name)


def measure_audit_loss(load, kills):
    """Kill a gateway `kills` times while it serves calls at its maximum rate."""
    cluster, target, kill_times = load.cluster, "gateway.2", []

    def call_until_killed(killed):
        while not killed.is_set():
            load.send_load_request("call", target)

    load.has_upstream_delay = False
    for _ in range(kills):
        killed = threading.Event()
        with ThreadPoolExecutor(_CALLERS) as pool:
            for _ in range(_CALLERS):
                pool.submit(call_until_killed, killed)
            time.sleep(1)
            kill_times.append((target, time.time()))
            cluster.signal_member(target, signal.SIGKILL)
            killed.set()
        cluster.restore_member(target)
        cluster.wait_for_members(target)
    return check_invariants(load, kill_times)
