"""For tests and benchmarks that run `sidelane up` itself."""

import contextlib
import subprocess
import sys

import httpx
import psutil

from sidelane_cli.local.ports import find_free_port
from sidelane_cli.local.processes import ChildProcess, stop_processes
from tests.harness.polling import wait_until
from tests.harness.stack import build_clean_environment

SIDELANE = [sys.executable, "-m", "sidelane_cli"]


def run_sidelane(*arguments, env=None):
    """Run `sidelane` with `arguments` until it exits."""
    command = [*SIDELANE, *map(str, arguments)]
    env = build_clean_environment() | (env or {})
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


def get_process_name(process):
    """Return the service name of `process`, or else its executable name."""
    command = process.cmdline()
    is_service = command[2:5] == ["-m", "sidelane_cli", "serve"]
    return command[5] if is_service else process.name()


class SidelaneUpProcess:
    """A `sidelane up` process. The constructor waits until it is ready."""

    def __init__(self, group, data_dir, *options, env=None):
        port = find_free_port()
        self.data_dir = data_dir
        command = [*SIDELANE, "up", "--port", str(port), "--data-dir", str(data_dir), *options]
        log = data_dir.with_name(f"up-{port}.log")
        self.child = ChildProcess(
            group, "up", command, build_clean_environment() | (env or {}), log
        )
        self.child.start()
        wait_until(lambda: "Ctrl-C" in self.output or not self.child.is_running, timeout=150)
        assert self.child.is_running, self.output
        self.pid = self.child.process.pid
        self.env = dict(line.split("=", 1) for line in (data_dir / "env").read_text().splitlines())
        self.url, self.key = self.env["SIDELANE_URL"], self.env["SIDELANE_KEY"]
        headers = {"Authorization": f"Bearer {self.key}"}
        self.api = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    @property
    def output(self):
        return self.child.log.read_text()

    def get_child_processes(self):
        processes_by_name = {}
        for process in psutil.Process(self.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):
                processes_by_name[get_process_name(process)] = process
        return processes_by_name

    def post_record(self, path, body):
        response = self.api.post(path, json=body)
        assert response.status_code == 201, response.text
        return response.json()

    def close(self):
        self.api.close()
        stop_processes([self.child])
