"""Seeded fault injection under load. A fault lasts until the stack recovers without its target."""

import math
import random
import signal
import threading
import time
import traceback
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass

import httpx

from sidelane_contracts.services import COLOCATED_SERVICES, SERVICES
from tests.harness import wait_until
from tests.harness.cluster import can_nats_detect_unresponsive_peers

RECOVERY_SECONDS = 15
SERVERS = ("nats", "mongodb")
# A worker stays paused until another has claimed its runs, then resumes with expired leases.
_LEASE_EXPIRY_SECONDS = 18
_WORKERS = ("scheduler", "forms")
_RECOVERY_TIMEOUT_SECONDS = 90
_PROBE_INTERVAL_SECONDS = 1
_AUDIT_TIMEOUT_SECONDS = 10
# A probe that hangs on the target times out after 10 s.
_MAX_CONCURRENT_PROBES = 12
# If NATS cannot detect a paused peer, the pause ends after this duration.
_SHORT_PAUSE_SECONDS = 5
# A paused replica gets every other request, so this many successes show that it was evicted.
_CONSECUTIVE_SUCCESSES = 8
_SIGNALS = {"kill": signal.SIGKILL, "pause": signal.SIGSTOP}


@dataclass
class Fault:
    action: str
    kind: str
    number: int
    target: str = ""
    injected_at: float = 0
    recovery_seconds: float = math.inf
    # Why the last failed probe failed.
    probe_failure: str = ""


def plan_faults(seed, count, target_kinds=None):
    """Return `count` faults from shuffled batches, so that a short round has varied targets."""
    rng, faults = random.Random(seed), []
    kinds = [*SERVICES, "nats", "mongodb"]
    while len(faults) < count:
        combinations = [(action, kind) for action in _SIGNALS for kind in [*kinds, "nats"]]
        combinations += [("kill", kind) for kind in ("gateway", "scheduler", "dispatch")]
        rng.shuffle(combinations)
        faults += [Fault(action, kind, rng.randrange(6)) for action, kind in combinations]
        faults = [fault for fault in faults if not target_kinds or fault.kind in target_kinds]
    return faults[:count]


def list_target_kinds(is_colocated):
    """Return the kinds of process in a layout. A colocated process is named after its gateway."""
    absent_kinds = COLOCATED_SERVICES[1:] if is_colocated else ()
    return [kind for kind in (*SERVICES, *SERVERS) if kind not in absent_kinds]


def inject_faults(load, faults, report=lambda fault: None):
    cluster, restore_threads, pools = load.cluster, {}, []
    try:
        for fault in faults:
            _inject_fault(load, fault, restore_threads)
            recovered = threading.Event()
            arguments = load, fault, recovered
            restore_threads[fault.kind] = threading.Thread(target=_restore_target, args=arguments)
            restore_threads[fault.kind].start()
            pools.append(ThreadPoolExecutor(_MAX_CONCURRENT_PROBES))
            try:
                fault.recovery_seconds = _measure_recovery(load, pools[-1], fault)
            finally:
                recovered.set()
            report(fault)
            # Later faults would no longer be single faults.
            if math.isinf(fault.recovery_seconds):
                break
            # A service that starts while a server is down may exit, and nothing restarts it.
            if fault.kind in SERVERS:
                restore_threads[fault.kind].join()
    finally:
        for thread in restore_threads.values():
            thread.join()
        # Otherwise a probe that hung could send requests during the invariant check.
        for pool in pools:
            pool.shutdown()
    cluster.wait_for_members(*cluster.members)


def list_kills(faults):
    return [(fault.target, fault.injected_at) for fault in faults if fault.action == "kill"]


def _inject_fault(load, fault, restore_threads):
    cluster = load.cluster
    for kind, thread in restore_threads.items():
        if kind == fault.kind or fault.kind in SERVERS:
            thread.join()
    names = cluster.list_member_names(fault.kind)
    fault.target = (
        cluster.get_mongo_primary() if fault.kind == "mongodb" else names[fault.number % len(names)]
    )
    fault.injected_at = time.time()
    cluster.signal_member(fault.target, _SIGNALS[fault.action])
    load.unavailable_members.add(fault.target)


def _restore_target(load, fault, recovered):
    paused, uses_nats = fault.action == "pause", fault.kind != "mongodb"
    if paused and uses_nats and not can_nats_detect_unresponsive_peers():
        time.sleep(_SHORT_PAUSE_SECONDS)
    else:
        recovered.wait()
        if paused and fault.kind in _WORKERS:
            time.sleep(max(0, fault.injected_at + _LEASE_EXPIRY_SECONDS - time.time()))
    load.cluster.restore_member(fault.target)
    load.cluster.wait_for_members(fault.target)
    load.unavailable_members.discard(fault.target)


def _measure_recovery(load, pool, fault):
    """Return the seconds from `fault` until a probe passes. Probes overlap, as one may hang."""
    probes, since = set(), fault.injected_at
    while time.time() < since + _RECOVERY_TIMEOUT_SECONDS:
        if len(probes) < _MAX_CONCURRENT_PROBES:
            probes.add(pool.submit(_probe_cluster, load, fault))
        due = time.time() + _PROBE_INTERVAL_SECONDS
        while probes and (remaining_seconds := due - time.time()) > 0:
            done, probes = wait(probes, remaining_seconds, FIRST_COMPLETED)
            if any(probe.result() for probe in done):
                return time.time() - since
        time.sleep(max(0, due - time.time()))
    return math.inf


def _probe_cluster(load, fault):
    """Return True if all services respond and each gateway's write, call and run succeed."""
    try:
        gateways, all_services = load.list_available_gateways(), {"service": list(SERVICES)}
        for attempt in range(_CONSECUTIVE_SUCCESSES):
            url = load.get_gateway_url(gateways[attempt % len(gateways)])
            status = load.clients[0].get(f"{url}/status", params=all_services).json()
            assert status.get("encrypts") and all(status["services"].values()), status
        kinds = "declaration", "run", "call"
        load_requests = [
            load.send_load_request(kind, gateway) for gateway in gateways for kind in kinds
        ]
        for load_request in load_requests:
            assert load_request.accepted, (load_request.kind, load_request.error_code)
        for load_request in load_requests:
            if load_request.kind != "declaration":
                wait_until(
                    lambda load_request=load_request: _assert_audited(load, load_request),
                    timeout=_AUDIT_TIMEOUT_SECONDS,
                    interval=0.1,
                )
    except (AssertionError, httpx.TransportError) as error:
        fault.probe_failure = traceback.format_exception_only(error)[0].strip()
        return False
    return True


def _assert_audited(load, load_request):
    trace = (
        load.clients[load_request.org]
        .get(f"{load.get_gateway_url(load_request.gateway)}/traces/{load_request.trace}")
        .json()
    )
    is_audited = any(call["outcome"] == "ok" for call in trace.get("tool_calls", ()))
    assert is_audited, f"a {load_request.kind} has no audit record"
    return True
