"""Starts the MCP runner alone, without NATS or MongoDB."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx

from sidelane_cli.local.ports import find_free_port

RUNNER_TOKEN = "runner-token-5d1c7e90b2a4"
RUNNER_COMMAND = (
    sys.executable,
    "-c",
    "from sidelane_mcp_runner.service import run_service; raise SystemExit(run_service())",
)


class RunnerProcess:
    def __init__(self, process, url, log_path):
        self.process = process
        self.url = url
        self._log_path = log_path

    def read_log(self):
        return self._log_path.read_text()


def build_headers(organization="default", **variables):
    return {"Authorization": f"Bearer {RUNNER_TOKEN}", "Sidelane-Organization": organization} | {
        f"Sidelane-Variable-{name}": value for name, value in variables.items()
    }


def wait_for_http(url, process):
    while process.poll() is None:
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False)
        time.sleep(0.05)
    raise AssertionError(f"The process exited with status {process.returncode}.")


@contextmanager
def start_runner(directory, servers, **settings):
    """Run the runner with `servers`. `settings` omit the prefix `SIDELANE_MCP_RUNNER_`."""
    config_path, log_path, port = directory / "mcp.json", directory / "log", find_free_port()
    config_path.write_text(json.dumps({"mcpServers": servers}))
    env = {"PATH": os.environ["PATH"], "USER": "operator", "SIDELANE_MCP_CONFIG": str(config_path)}
    for name, value in {"port": port, "token": RUNNER_TOKEN, **settings}.items():
        env[f"SIDELANE_MCP_RUNNER_{name.upper()}"] = str(value)
    with log_path.open("w") as log_file:
        process = subprocess.Popen(RUNNER_COMMAND, env=env, stderr=log_file)
    try:
        runner = RunnerProcess(process, f"http://127.0.0.1:{port}", log_path)
        wait_for_http(f"{runner.url}/readyz", process)
        yield runner
    finally:
        process.terminate()
        try:
            process.wait(40)
        finally:
            process.kill()
