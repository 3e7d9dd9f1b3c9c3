"""The official SDK's client and server on both sides of the runner."""

import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from sidelane_cli.local.ports import find_free_port
from tests.harness.mcp_runner import build_headers, start_runner, wait_for_http

SERVER_PATH = str(Path(__file__).with_name("sdk_server.py"))


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    port = find_free_port()
    origin = f"http://127.0.0.1:{port}"
    servers = {
        "stdio": {"command": sys.executable, "args": [SERVER_PATH], "env": {"TOKEN": "{@token}"}},
        "sse": {"url": f"{origin}/sse", "headers": {"X-Token": "{@token}"}},
        "wrong-path": {"type": "sse", "url": f"{origin}/missing"},
    }
    with subprocess.Popen([sys.executable, SERVER_PATH, str(port)]) as sse_process:
        try:
            with start_runner(tmp_path_factory.mktemp("runner"), servers) as runner:
                wait_for_http(origin, sse_process)
                yield runner
        finally:
            sse_process.kill()


@pytest.mark.parametrize(
    ("server", "mode", "expected_revision"),
    [
        ("stdio", "auto", "2026-07-28"),
        ("stdio", "legacy", "2025-11-25"),
        ("sse", "auto", "2025-11-25"),
    ],
)
async def test_call_with_progress(runner, server, mode, expected_revision):
    progress_values = []

    async def record_progress(progress, total, message):
        progress_values.append((progress, total))

    url = f"{runner.url}/servers/{server}/mcp"
    async with (
        httpx2.AsyncClient(headers=build_headers(token="customer-a"), timeout=60) as http_client,
        Client(streamable_http_client(url, http_client=http_client), mode=mode) as client,
    ):
        assert client.protocol_version == expected_revision
        assert [tool.name for tool in (await client.list_tools()).tools] == ["get_token"]
        result = await client.call_tool("get_token", {}, progress_callback=record_progress)
    assert result.content[0].text == "customer-a"
    assert progress_values == [(1, 2)]


def test_sse_failure_names_the_status(runner):
    response = httpx2.post(
        f"{runner.url}/servers/wrong-path/mcp",
        headers=build_headers(),
        json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}},
        timeout=60,
    )
    expected = "Server wrong-path responded to a GET request with HTTP 404."
    assert response.json()["error"]["message"] == expected


async def test_sse_server_that_exits_fails_its_call_and_is_reconnected(tmp_path):
    port = find_free_port()
    origin = f"http://127.0.0.1:{port}"
    servers = {"sse": {"url": f"{origin}/sse", "headers": {"X-Token": "{@token}"}}}

    async def call_tool(name):
        with subprocess.Popen([sys.executable, SERVER_PATH, str(port), "exit"]) as sse_process:
            try:
                wait_for_http(origin, sse_process)
                async with httpx2.AsyncClient(headers=build_headers(token="a"), timeout=60) as http:
                    url = f"{runner.url}/servers/sse/mcp"
                    transport = streamable_http_client(url, http_client=http)
                    async with Client(transport, mode="legacy") as client:
                        try:
                            return (await client.call_tool(name, {})).content[0].text
                        except MCPError as error:
                            return str(error)
            finally:
                sse_process.kill()

    with start_runner(tmp_path, servers) as runner:
        assert (await call_tool("exit_process")).startswith("Server sse ")
        assert await call_tool("get_token") == "a"
