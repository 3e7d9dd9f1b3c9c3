"""Supervises one playbook on behalf of a worker: `supervisor.py TEMP_DIRECTORY`.

It reads the command as one line of JSON. When stdin closes, which also happens when the worker is
killed, it terminates the playbook and all its descendants. It always removes the directory.
Imports are minimal, since its startup time adds to every launch.
"""

import json
import os
import select
import signal
import sys
import time
lazy import ctypes
lazy import shutil

_GRACE_SECONDS = 1
_SET_CHILD_SUBREAPER = 36


def main(temp_directory: str) -> int:
    # A signal only makes this pipe readable, so none can interrupt the cleanup.
    signal_read_fd, signal_write_fd = os.pipe()
    os.set_blocking(signal_write_fd, False)
    signal.set_wakeup_fd(signal_write_fd)
    for signal_number in signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        signal.signal(signal_number, lambda *_: None)
    try:
        line = sys.stdin.buffer.readline()
        return _supervise_command(json.loads(line), signal_read_fd) if line.endswith(b"\n") else 1
    finally:
        shutil.rmtree(temp_directory, ignore_errors=True)


def _supervise_command(command: list[str], signal_read_fd: int) -> int:
    null_stdin = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    try:
        child_pid = os.posix_spawn(
            command[0], command, os.environ, file_actions=null_stdin, setpgroup=0
        )
    except OSError as error:
        print(f"ERROR: {command[0]} cannot be started: {error.strerror}.")
        return 1
    _adopt_orphans()
    while True:
        ready, _, _ = select.select([sys.stdin, signal_read_fd], [], [])
        if sys.stdin in ready or set(os.read(signal_read_fd, 512)) != {signal.SIGCHLD}:
            _terminate_descendants(child_pid)
            return 1
        if (status := _reap_children().get(child_pid)) is not None:
            return 1 if status else 0


def _adopt_orphans() -> None:
    """Become a subreaper. Ansible's workers leave its process group, so ancestry tracks them."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _terminate_descendants(child_pid: int) -> None:
    for signal_number in signal.SIGTERM, signal.SIGKILL:
        deadline, signalled_pids = time.monotonic() + _GRACE_SECONDS, set()
        while time.monotonic() < deadline:
            _reap_children()
            live_pids = [
                pid
                for pid in _list_descendants(child_pid)
                if _send_signal(pid, 0 if pid in signalled_pids else signal_number)
            ]
            if not live_pids:
                return
            signalled_pids.update(live_pids)
            time.sleep(0.02)


def _list_descendants(child_pid: int) -> list[int]:
    """Return the pids of all descendants, or without /proc the process group of `child_pid`."""
    if sys.platform != "linux":
        return [-child_pid]
    children: dict[int, list[int]] = {}
    for entry in os.scandir("/proc"):
        try:
            with open(f"{entry.path}/stat", "rb") as stat:  # noqa: PTH123
                parent = int(stat.read().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(entry.name))
        except OSError, ValueError, IndexError:
            continue
    descendants = [os.getpid()]
    for pid in descendants:
        descendants += children.get(pid, [])
    return descendants[1:]


def _send_signal(pid: int, signal_number: int) -> bool:
    try:
        os.kill(pid, signal_number)
    except OSError:
        return False
    return True


def _reap_children() -> dict[int, int]:
    exit_statuses: dict[int, int] = {}
    try:
        while (wait_result := os.waitpid(-1, os.WNOHANG))[0]:
            exit_statuses[wait_result[0]] = wait_result[1]
    except ChildProcessError:
        pass
    return exit_statuses


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
