"""`sidelane up` on a file system that fills up under load, and is then freed."""

import contextlib
import errno
import itertools
import subprocess
import threading
import time
from collections import Counter

import httpx
import pytest

from sidelane_cli.local.processes import ProcessGroup
from tests.faults.reads import list_all_pages
from tests.harness.api import build_object_schema, create_connector
from tests.harness.local import SidelaneUpProcess
from tests.harness.runs import post_background

pytestmark = [pytest.mark.timing, pytest.mark.slow, pytest.mark.timeout(420)]

RECOVERY_TIMEOUT_SECONDS = 60


@pytest.fixture
def small_disk(tmp_path):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=900m", "tmpfs", mount_point]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("Mounting a tmpfs needs Linux and CAP_SYS_ADMIN.")
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)


@pytest.fixture
def up(small_disk):
    env = {"SIDELANE_EGRESS_ALLOW": "127.0.0.1"}
    with (
        ProcessGroup() as group,
        contextlib.closing(SidelaneUpProcess(group, small_disk / "data", env=env)) as process,
    ):
        yield process


@contextlib.contextmanager
def repeat_in_thread(action, interval_seconds):
    stop_event = threading.Event()

    def repeat_action():
        while not stop_event.wait(interval_seconds):
            action()

    thread = threading.Thread(target=repeat_action)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def fill_disk(filler):
    with filler.open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1024 * 1024))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


@pytest.mark.parametrize("killed_servers", [(), ("mongod", "nats-server")], ids=["alive", "killed"])
def test_stack_recovers_from_a_full_disk_and_loses_no_accepted_run_or_audit_record(
    killed_servers, small_disk, up, upstream, wait_until
):
    api, filler, numbers, accepted = up.api, small_disk / "filler", itertools.count(), {}
    parameters = build_object_schema(n={"type": "integer"})
    create_connector(api, upstream.url, parameters=parameters, request={"method": "POST"})

    def submit_numbered_run():
        number = next(numbers)
        with contextlib.suppress(httpx.TransportError):
            response = post_background(api, arguments={"n": number})
            if response.status_code == 202:
                accepted[response.json()["id"]] = number

    def get_call_status():
        return api.post("/tools/api__t/call", json={"arguments": {"n": next(numbers)}}).status_code

    def get_outcomes():
        runs = {run["id"]: run for run in api.get("/runs?limit=1000").json().get("data", [])}
        ended = [runs[run_id] for run_id in accepted if runs.get(run_id, {}).get("ended_at")]
        outcomes = Counter((run["error"] or {"code": "ok"})["code"] for run in ended)
        return len(ended) == len(accepted) and outcomes

    with repeat_in_thread(submit_numbered_run, 0.15):
        wait_until(lambda: len(upstream.requests) > 10)
        fill_disk(filler)
        # The servers free space by deleting files, so the disk is refilled.
        with repeat_in_thread(lambda: fill_disk(filler), 0.05):
            wait_until(lambda: get_call_status() == 503, timeout=60, interval=0.5)
            wait_until(lambda: api.get("/readyz").status_code == 503, timeout=60, interval=0.5)
            # A server may exit on a full disk, or keep running until its preallocated files fill.
            for name, process in up.get_child_processes().items():
                if name in killed_servers:
                    process.kill()
            time.sleep(20)
        filler.unlink()
        freed_at = time.monotonic()
        wait_until(
            lambda: api.get("/readyz").status_code == get_call_status() == 200,
            timeout=RECOVERY_TIMEOUT_SECONDS,
            interval=0.5,
        )
    call_recovery_seconds = time.monotonic() - freed_at
    outcomes = wait_until(get_outcomes, RECOVERY_TIMEOUT_SECONDS - call_recovery_seconds, 0.5)
    print(
        f"Calls succeeded after {call_recovery_seconds:.0f} s, and {len(accepted)} runs had ended "
        f"after {time.monotonic() - freed_at:.0f} s."
    )

    assert outcomes == {"ok": len(accepted)}
    request_counts = Counter(request.json()["n"] for request in upstream.requests)
    assert set(request_counts.values()) == {1}
    assert set(accepted.values()) <= request_counts.keys()

    def assert_all_calls_are_audited():
        entries = list_all_pages(api, "/audit", type="tool.called", outcome="ok")
        assert len(entries) == len(upstream.requests)
        return True

    wait_until(assert_all_calls_are_audited, RECOVERY_TIMEOUT_SECONDS, interval=1)
