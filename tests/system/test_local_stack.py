"""`sidelane up`, run as a user runs it."""

import contextlib
import json
import signal
import socket
import stat
import subprocess
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from sidelane_cli.demo.steps.orders import CUSTOMERS, TOOL
from sidelane_cli.local import binaries
from sidelane_cli.local.data_directory import generate_password
from sidelane_cli.local.mongo import MongoServer
from sidelane_cli.local.ports import find_free_port, try_reserve_port
from sidelane_cli.local.processes import ProcessGroup, stop_processes
from sidelane_contracts.services import SERVICES
from tests.harness import wait_until
from tests.harness.local import run_sidelane
from tests.harness.stack import build_clean_environment


@pytest.fixture(scope="module")
def demo(start_module_up):
    return start_module_up("--demo")


def list_running(processes):
    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [name for name, process in processes.items() if is_running(process)]


def get_error_line(process):
    """Return the single error line of the failed `process`."""
    assert process.returncode == 1
    [line] = [line for line in process.stderr.splitlines() if not line.startswith("Fetching")]
    return line


def test_data_directory_is_ignored_by_git(demo):
    assert (demo.data_dir / ".gitignore").read_text() == "*\n"


def test_the_demo_shows_values_reaching_the_api_and_neither_model_nor_trace(demo):
    for name, item in ("Ada", "Desk lamp"), ("Ben", "Rain jacket"):
        account, token = CUSTOMERS[name].values()
        section = demo.output.split(f"A call for {name}\n")[1].split("\n\n")[0]
        received, rest = section.split("The API received")[1].split("A model would see")
        model_output, stored = rest.split("The trace kept")
        assert f"GET /v1/accounts/{account}/orders?status=open" in received
        assert f"Bearer {token}" in received
        assert item in model_output and "[secret]" in model_output
        assert "customer_token" in stored
        assert account not in rest and token not in rest
    assert f"{TOOL} requires customer_token." in demo.output
    assert demo.key not in demo.output


def test_the_printed_commands_work_in_a_shell(demo):
    script = textwrap.dedent(demo.output.split("try:\n\n")[1].split("\n\n")[0])
    script += '\necho "$SIDELANE_MONGO_URL"'
    printed = subprocess.check_output(
        ["sh", "-ec", script], env=build_clean_environment(), text=True
    )
    assert "Desk lamp" in printed
    assert printed.rstrip().endswith(demo.env["SIDELANE_MONGO_URL"])


def test_the_demo_allows_no_other_private_address(demo, upstream):
    demo.post_record("/api_connectors", {"name": "elsewhere", "http_url": upstream.url})
    assert "SIDELANE_EGRESS_ALLOW" in demo.api.post("/tools/api__elsewhere/call", json={}).text
    assert upstream.requests == []


def test_secrets_reach_only_their_owner(demo):
    for name in ".", "env", "secrets.json", "nats", "mongodb":
        assert stat.S_IMODE((demo.data_dir / name).stat().st_mode) in (0o700, 0o600)
    stored = json.loads((demo.data_dir / "secrets.json").read_text())
    processes = demo.get_child_processes()
    assert set(processes) >= {*SERVICES, "mongod", "nats-server"}

    def list_processes_with_secret(secret):
        return [
            name for name, process in processes.items() if stored[secret] in str(process.environ())
        ]

    assert (
        list_processes_with_secret("admin_key"),
        list_processes_with_secret("encryption_key"),
    ) == (["gateway"], ["vault"])
    for process in processes.values():
        assert not any(stored[f"{x}_password"] in str(process.cmdline()) for x in ("nats", "mongo"))
        assert {socket.laddr.ip for socket in process.net_connections()} <= {"127.0.0.1"}


def test_second_up_on_the_same_directory_is_rejected(demo):
    process = run_sidelane("up", "--data-dir", demo.data_dir, "--port", find_free_port())
    assert "Another `sidelane up` is using" in get_error_line(process)
    assert demo.api.get("/tools").status_code == 200


@pytest.mark.parametrize("name", ["dispatch", "gateway", "nats-server", "mongod"])
def test_a_killed_process_is_restarted(demo, name):
    killed = demo.get_child_processes()[name]
    killed.kill()
    wait_until(lambda: demo.get_child_processes().get(name, killed) != killed)

    def is_serving():
        with contextlib.suppress(httpx.TransportError):
            call = demo.api.post(f"/tools/{TOOL}/call", json={"tool_variables": CUSTOMERS["Ben"]})
            return "Rain jacket" in call.text and demo.api.get("/audit").is_success

    wait_until(is_serving, timeout=90)
    assert "was ended by signal 9; restarting it" in demo.output


def test_data_survives_a_stop_a_kill_and_a_change_of_ports(start_up, upstream, start_upstream):
    env = {"SIDELANE_EGRESS_ALLOW": f"127.0.0.1:{upstream.port}"}
    first = start_up("--demo", env=env)
    auth = {"type": "bearer", "token": "a-stored-secret"}
    first.post_record("/api_connectors", {"name": "mine", "http_url": upstream.url, "auth": auth})
    processes = first.get_child_processes()
    first.child.process.send_signal(signal.SIGINT)
    assert first.child.process.wait(60) == 0
    assert list_running(processes) == []
    assert "Traceback" not in first.output and '"ERROR"' not in first.output

    second = start_up("--demo", data_dir=first.data_dir, env=env)
    assert "Desk lamp" in second.output
    assert second.env | {"SIDELANE_URL": first.url} == first.env
    processes = second.get_child_processes()
    second.child.kill()
    wait_until(lambda: list_running(processes) == [])

    for name in "SIDELANE_NATS_URL", "SIDELANE_MONGO_URL":
        port = urlsplit(first.env[name]).port
        # A process is a zombie before its last thread has closed its sockets.
        wait_until(lambda port=port: try_reserve_port(port))
        start_upstream(port=port)
    third = start_up(data_dir=first.data_dir, env=env)
    assert third.api.post("/tools/api__mine/call", json={}).json()["is_error"] is False
    assert upstream.requests[0].headers["Authorization"] == "Bearer a-stored-secret"
    third.child.process.terminate()
    assert third.child.process.wait(60) == 0


def test_explicit_settings_override_generated_ones(start_up):
    key = "my-own-admin-key-0001"
    up = start_up(env={"SIDELANE_ADMIN_KEY": key, "SIDELANE_ENCRYPTION_KEYS": ""})
    assert up.key == key
    auth = {"type": "bearer", "token": "a-stored-secret"}
    connector = {"name": "mine", "http_url": "http://127.0.0.1/", "auth": auth}
    assert up.api.post("/api_connectors", json=connector).status_code == 503


def test_port_in_use_is_reported(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        process = run_sidelane("up", "--port", port, "--data-dir", tmp_path)
    assert (
        get_error_line(process) == f"sidelane: Port {port} is in use. Choose another with --port."
    )


def test_a_program_that_cannot_be_fetched_is_named(tmp_path):
    (tmp_path / "file").touch()
    env = {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "file")}
    line = get_error_line(
        run_sidelane("up", "--port", find_free_port(), "--data-dir", tmp_path / "data", env=env)
    )
    assert "nats-server is not on PATH" in line and "install nats-server" in line


def test_a_bad_setting_stops_the_start(tmp_path):
    env = {"SIDELANE_LOG_LEVEL": "loud"}
    process = run_sidelane("up", "--port", find_free_port(), "--data-dir", tmp_path, env=env)
    assert "SIDELANE_LOG_LEVEL" in get_error_line(process)


@pytest.mark.parametrize("content", [None, "{", "[]", "{}"])
def test_lost_secrets_are_never_replaced_by_new_ones(tmp_path, content):
    (tmp_path / "mongodb").mkdir()
    if content:
        (tmp_path / "secrets.json").write_text(content)
    assert "secrets.json is" in get_error_line(
        run_sidelane("up", "--port", find_free_port(), "--data-dir", tmp_path)
    )
    assert [path.read_text() for path in tmp_path.glob("secrets*")] == [content][: bool(content)]


def test_a_database_with_another_password_is_named(tmp_path):
    def start():
        with ProcessGroup() as group:
            server = MongoServer(group, tmp_path, find_free_port(), generate_password())
            server.child.start()
            try:
                server.wait_until_ready()
            finally:
                stop_processes([server.child])

    start()
    with pytest.raises(Exception, match="another password"):
        start()


def test_download_runs_once_and_a_failed_one_is_retried(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    barrier, populate_calls = threading.Barrier(4), []

    def fail_download(directory):
        (directory / "half").touch()
        raise binaries.FetchError

    def fetch(_):
        barrier.wait()
        return binaries.ensure_cached("program", populate_calls.append)

    with pytest.raises(binaries.FetchError):
        binaries.ensure_cached("program", fail_download)
    with ThreadPoolExecutor(4) as pool:
        [directory] = set(pool.map(fetch, range(4)))
    assert populate_calls == [directory]
    assert not (directory / "half").exists()


def test_serve_lists_the_services_for_an_unknown_name():
    line = get_error_line(run_sidelane("serve", "gatewya"))
    assert "no service gatewya" in line and "gateway" in line


def test_help_loads_no_server_code():
    process = run_sidelane("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "serve" in process.stdout
    loaded = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"pydantic", "httpx", "pymongo", "nats", "rich", "asyncio"}
