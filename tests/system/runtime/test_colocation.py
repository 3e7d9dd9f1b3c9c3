"""Services that share a process, and processes that share a port."""

import os
import signal
import subprocess
import sys

import httpx
import psutil
import pytest

from sidelane_cli.local.ports import LOOPBACK, find_free_port
from sidelane_cli.local.services import build_serve_command, is_responding
from tests.harness.api import assert_created, call_tool_ok, create_connector, post_call


@pytest.fixture(scope="module")
def stack(start_module_stack):
    services = ["gateway", "dispatch", "mcp-proxy", "vault", "audit"]
    return start_module_stack(services, is_colocated=True)


def test_call_does_not_cross_the_bus_and_keeps_its_events(stack, api, upstream, wait_until):
    create_connector(api, upstream.url)
    script = {"name": "s", "tools": ["api__t"], "source": 'await call_tool("api__t", {})'}
    assert_created(api.post("/scripts", json=script))

    with stack.listener.record_subject("sidelane.rpc.dispatch.>") as requests:
        assert not call_tool_ok(api, "script__s")["is_error"]

    def get_sources():
        events = [event for event in stack.list_events() if event["type"] == "sidelane.tool.called"]
        return {event["data"]["tool"]: event["source"] for event in events}

    expected = {"script__s": "/sidelane/gateway", "api__t": "/sidelane/dispatch"}
    wait_until(lambda: get_sources() == expected)
    assert not requests


@pytest.mark.timing
def test_workers_share_a_port_and_are_restarted(stack, api, upstream, wait_until):
    create_connector(api, upstream.url)
    port = find_free_port()
    url = f"http://{LOOPBACK}:{port}"
    command = [*build_serve_command("gateway", "dispatch"), "--workers", "2"]
    env = stack.env | {"SIDELANE_PORT": str(port), "SIDELANE_LOG_LEVEL": "ERROR"}

    def is_listening(worker):
        try:
            return any(entry.laddr.port == port for entry in worker.net_connections("tcp"))
        except psutil.NoSuchProcess:
            return False

    def list_listeners():
        return list(filter(is_listening, psutil.Process(supervisor.pid).children()))

    with subprocess.Popen(command, env=env) as supervisor:
        try:
            wait_until(lambda: len(list_listeners()) == 2, timeout=90)
            killed = list_listeners()[0]
            os.kill(killed.pid, signal.SIGKILL)
            wait_until(lambda: len(set(list_listeners()) - {killed}) == 2, timeout=90)
            workers = list_listeners()
            wait_until(lambda: is_responding(f"{url}/readyz"))
            limits = httpx.Limits(max_keepalive_connections=0)
            client = stack.create_client(api.key, base_url=url, limits=limits)
            assert {post_call(client).status_code for _ in range(20)} == {200}
        finally:
            supervisor.terminate()
    assert supervisor.returncode == 0
    assert not any(worker.is_running() for worker in workers)


def test_workers_exit_on_an_invalid_setting(stack):
    command = [*build_serve_command("dispatch"), "--workers", "2"]
    env = stack.env | {"SIDELANE_MAX_IN_FLIGHT": "0"}
    completed = subprocess.run(command, env=env, capture_output=True, text=True, timeout=90)
    assert completed.returncode == 2
    assert "SIDELANE_MAX_IN_FLIGHT" in completed.stderr


def test_gateway_starts_after_the_other_services_of_its_process(stack):
    program = """
import signal
from contextlib import asynccontextmanager
from sidelane_runtime.lifecycle import run_services

@asynccontextmanager
async def serve(runtime):
    print(runtime.name)
    signal.raise_signal(signal.SIGTERM)
    yield

run_services({"gateway": serve, "dispatch": serve, "mcp-proxy": serve})
"""
    env = stack.env | {"SIDELANE_LOG_LEVEL": "ERROR"}
    output = subprocess.check_output([sys.executable, "-c", program], env=env, timeout=90)
    assert output.split() == [b"dispatch", b"mcp-proxy", b"gateway"]
