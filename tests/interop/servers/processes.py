"""Starts third-party servers on loopback."""

import contextlib
import socket

from sidelane_cli.local.ports import LOOPBACK
from sidelane_cli.local.processes import ChildProcess, ProcessGroup, stop_processes
from tests.harness.polling import wait_until
from tests.harness.stack import build_clean_environment


@contextlib.contextmanager
def start_server_process(command, port, env, log_path):
    """Run `command`, wait until it listens on `port`, and yield its origin."""

    def is_listening():
        with socket.socket() as connection:
            return connection.connect_ex((LOOPBACK, port)) == 0

    with ProcessGroup() as group:
        child = ChildProcess(
            group, log_path.stem, command, build_clean_environment() | env, log_path
        )
        child.start()
        try:
            wait_until(lambda: is_listening() or not child.is_running, timeout=150)
            assert child.is_running, log_path.read_text()
            yield f"http://{LOOPBACK}:{port}"
        finally:
            stop_processes([child])
