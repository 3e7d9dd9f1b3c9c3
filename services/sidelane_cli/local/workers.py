"""Several processes that run the same services and share the gateway's port."""

import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress

from sidelane_cli.local.processes import (
    ChildProcess,
    ProcessGroup,
    stop_processes,
    supervise_processes,
)
from sidelane_cli.local.services import build_serve_command

_STARTUP_ERROR_EXIT_CODE = 2


def build_worker_environments(env: Mapping[str, str], worker_count: int) -> list[dict[str, str]]:
    """Return `env` for each worker, with consecutive metrics ports."""
    environments = [{**env, "SIDELANE_REUSE_PORT": "true"} for _ in range(worker_count)]
    if (metrics_port := env.get("SIDELANE_METRICS_PORT", "")).isdecimal():
        for index, worker_env in enumerate(environments):
            worker_env["SIDELANE_METRICS_PORT"] = str(int(metrics_port) + index)
    return environments


def run_workers(services: Sequence[str], env: Mapping[str, str], worker_count: int) -> int:
    """Run and restart the workers until SIGTERM or SIGINT. Return the exit code."""
    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, signal.default_int_handler)
    with ProcessGroup() as group:
        workers = [
            ChildProcess(group, f"worker {number}", build_serve_command(*services), worker_env)
            for number, worker_env in enumerate(build_worker_environments(env, worker_count), 1)
        ]
        try:
            with suppress(KeyboardInterrupt):
                for worker in workers:
                    worker.start()
                # A restart does not fix a setting, and the worker has printed the cause.
                supervise_processes(workers, fatal_exit_code=_STARTUP_ERROR_EXIT_CODE)
                return _STARTUP_ERROR_EXIT_CODE
        finally:
            stop_processes(workers, timeout_seconds=None)
    return 0
