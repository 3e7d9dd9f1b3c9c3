"""A stdio server behind the real `sidelane up`."""

import contextlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
from pymongo import MongoClient

from sidelane_cli.local.ports import find_free_port
from tests.harness.api import get_result_text
from tests.harness.collector import OtlpCollector
from tests.harness.listener import NatsRecorder
from tests.harness.local import run_sidelane
from tests.harness.mcp_calls import call_upstream_tool
from tests.harness.polling import wait_until

SERVER_SOURCE = """
import json, os, sys
from mcp.server import MCPServer

server = MCPServer("crm")
print("starting with", os.environ.get("CRM_TOKEN"), file=sys.stderr, flush=True)


@server.tool()
def describe_process() -> str:
    return json.dumps({"pid": os.getpid(), "token": os.environ["CRM_TOKEN"]})


server.run()
"""

# The runner makes its /proc/PID/environ unreadable, so each service records its own environment.
SITECUSTOMIZE_SOURCE = """
import json, os, pathlib, sys

if sys.orig_argv[-2:-1] == ["serve"]:
    path = pathlib.Path(__file__).with_name(f"{sys.orig_argv[-1]}.env")
    path.write_text(json.dumps({**os.environ}))
"""


def test_two_customers_never_share_a_process(start_up, tmp_path, leaks, request):
    entry = {
        "command": sys.executable,
        "args": ["-c", SERVER_SOURCE],
        "env": {"CRM_TOKEN": "{@customer_token}"},
    }
    config_path = tmp_path / "mcp.json"
    config_path.write_text(json.dumps({"mcpServers": {"crm": entry}}))
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE_SOURCE)
    collector = OtlpCollector()
    request.addfinalizer(collector.close)
    env = {
        "SIDELANE_MCP_CONFIG": str(config_path),
        "PYTHONPATH": str(tmp_path),
        "SIDELANE_LOG_LEVEL": "DEBUG",
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_BSP_SCHEDULE_DELAY": "100",
        # A shell that has loaded another stack's `env` file or `secrets.env` has these.
        "SIDELANE_KEY": "inherited-secret",
        "NATS_PASSWORD_VAULT": "inherited-secret",
    }
    up = start_up(env=env)
    wait_until(lambda: up.api.get("/mcp_servers/crm").json().get("status") == "ready", timeout=60)

    def describe_process(token):
        result = call_upstream_tool(up.api, "mcp__crm__describe_process", customer_token=token)
        results.append(result)
        return json.loads(get_result_text(result))

    results, tokens = [], [leaks.create_canary("ada"), leaks.create_canary("ben")]
    with (
        contextlib.closing(NatsRecorder(up.env["SIDELANE_NATS_URL"])) as listener,
        MongoClient(up.env["SIDELANE_MONGO_URL"]) as mongo,
        ThreadPoolExecutor(4) as executor,
    ):
        descriptions = list(executor.map(describe_process, tokens * 6))
        for token, description in zip(tokens * 6, descriptions, strict=True):
            assert psutil.Process(description["pid"]).environ()["CRM_TOKEN"] == token
            assert description["token"] == "[secret]"
        pids = {description["pid"] for description in descriptions}
        assert len(pids) == 2

        envs = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("*.env")}
        token_holders = {name for name in envs if "SIDELANE_MCP_RUNNER_TOKEN" in envs[name]}
        assert token_holders == {"mcp-proxy", "mcp-runner"}
        stored_secrets = json.loads((up.data_dir / "secrets.json").read_text())
        for value in *stored_secrets.values(), "inherited-secret", "nats://", "mongodb://":
            assert not isinstance(value, str) or value not in json.dumps(envs["mcp-runner"])

        leaks.watch_value(envs["mcp-runner"]["SIDELANE_MCP_RUNNER_TOKEN"], "runner token")
        observed_stack = SimpleNamespace(
            collector=collector,
            listener=listener,
            replicas={},
            nats_store=up.data_dir / "nats",
            db=mongo.get_default_database(),
        )
        wait_until(lambda: listener.published)
        leaks.assert_no_leaks(observed_stack, also={"logs": up.output, "results": results})

    up.close()
    wait_until(lambda: not any(map(psutil.pid_exists, pids)))
    restarted = start_up(data_dir=up.data_dir)
    assert "mcp-runner" not in restarted.get_child_processes()
    assert restarted.api.get("/mcp_servers").json()["data"] == []


def test_runner_cannot_share_a_process_with_another_service():
    process = run_sidelane("serve", "gateway", "mcp-runner")
    assert process.returncode and "Run mcp-runner alone" in process.stderr


def test_invalid_configuration_stops_the_start(tmp_path):
    config_path = tmp_path / "mcp.json"
    config_path.write_text(json.dumps({"mcpServers": {"crm": {}}}))
    options = "--port", find_free_port(), "--data-dir", tmp_path / "data"
    process = run_sidelane("up", *options, env={"SIDELANE_MCP_CONFIG": str(config_path)})
    assert process.returncode and "Traceback" not in process.stderr
    assert "server 'crm': it needs a command or a url" in process.stderr
