"""Child processes that cannot outlive their parent."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from sidelane_cli.errors import CommandError

START_TIMEOUT_SECONDS = 90
STOP_TIMEOUT_SECONDS = 30
MAX_BACKOFF_SECONDS = 30.0
_HEALTH_CHECK_INTERVAL_SECONDS = 2

# `read` returns when the parent's end of the pipe closes, which happens even on SIGKILL.
_WATCHDOG_SCRIPT = "trap '' TERM HUP; read _; kill -TERM 0; sleep 2; kill -KILL 0"


class ProcessGroup:
    """A process group whose leader terminates every member when this process exits.

    A separate group does not receive Ctrl-C, so its members can be stopped in order.
    """

    def __init__(self, hold: Sequence[int] = ()) -> None:
        """Start the leader, which keeps the descriptors in `hold` open (and so locked)."""
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG_SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            process_group=0,
            pass_fds=hold,
        )
        self.id = self._watchdog.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.id, signal.SIGKILL)
        self._watchdog.communicate()


@dataclass(eq=False)
class ChildProcess:
    """A restartable child process. Without `log`, it writes to the parent's standard error."""

    group: ProcessGroup
    name: str
    command: Sequence[str | Path]
    env: Mapping[str, str] = field(repr=False)
    log: Path | None = None
    process: subprocess.Popen[bytes] | None = None
    # Returns True if the running process has failed in a way that only a restart ends.
    needs_restart: Callable[[], bool] | None = None

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def start(self) -> None:
        with self.log.open("ab") if self.log else contextlib.nullcontext(2) as output:
            try:
                self.process = subprocess.Popen(
                    self.command,
                    env=self.env,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=self.group.id,
                )
            except OSError as error:
                raise CommandError(f"Cannot run {self.command[0]}: {error.strerror}.") from error

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def describe_exit(self) -> str:
        """Describe the exit code or signal, with the path of the log."""
        code = self.process.returncode if self.process else 0
        reason = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        return f"{self.name} {reason}" + (f" (its log is {self.log})" if self.log else "")


def stop_processes(
    children: Iterable[ChildProcess], timeout_seconds: float | None = STOP_TIMEOUT_SECONDS
) -> None:
    """Send SIGTERM to all `children`, and kill those still running after `timeout_seconds`."""
    processes = [child.process for child in children if child.process]
    for process in processes:
        process.terminate()
    started_at = time.monotonic()
    for process in processes:
        try:
            elapsed_seconds = time.monotonic() - started_at
            process.wait(timeout_seconds and max(0, timeout_seconds - elapsed_seconds))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def wait_until_ready(
    name: str, is_ready: Callable[[], bool], children: Sequence[ChildProcess]
) -> None:
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while not is_ready():
        for child in children:
            if not child.is_running:
                raise CommandError(f"{child.describe_exit()} while starting.")
        if time.monotonic() > deadline:
            raise CommandError(f"{name} was not ready after {START_TIMEOUT_SECONDS} s.")
        time.sleep(0.05)


def supervise_processes(children: list[ChildProcess], fatal_exit_code: int | None = None) -> None:
    """Restart `children` that exit or fail: immediately at first, then with exponential backoff.

    Return if one exits with `fatal_exit_code` before its first restart.
    """
    backoffs = dict.fromkeys(children, 0.0)
    started_at = dict.fromkeys(children, time.monotonic())
    restart_at: dict[ChildProcess, float] = {}
    next_health_check_at = 0.0
    while True:
        if time.monotonic() >= next_health_check_at:
            _stop_failed_processes(children)
            next_health_check_at = time.monotonic() + _HEALTH_CHECK_INTERVAL_SECONDS
        now = time.monotonic()
        for child in children:
            if not child.is_running and child not in restart_at:
                exit_code = child.process.returncode if child.process else 0
                if exit_code == fatal_exit_code and not backoffs[child]:
                    return
                backoff = backoffs[child] if now - started_at[child] < MAX_BACKOFF_SECONDS else 0.0
                backoffs[child] = min(max(1.0, 2 * backoff), MAX_BACKOFF_SECONDS)
                restart_at[child] = now + backoff
                delay_text = f"in {backoff:.0f} s" if backoff else "now"
                _print_notice(f"{child.describe_exit()}; restarting it {delay_text}.")
            if child in restart_at and restart_at[child] <= now:
                started_at[child] = restart_at.pop(child)
                child.start()
        time.sleep(0.2)


def _stop_failed_processes(children: list[ChildProcess]) -> None:
    for child in children:
        if child.needs_restart and child.is_running and child.needs_restart():
            _print_notice(f"{child.name} fails its health check; stopping it.")
            stop_processes([child])


def _print_notice(text: str) -> None:
    # Standard error may be a file on the full disk that stopped a child.
    with contextlib.suppress(OSError):
        print(f"sidelane: {text}", file=sys.stderr)
