"""The reference servers give the same results directly and through a toolset."""

import asyncio
import base64
import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client

from sidelane_cli.local.ports import LOOPBACK, find_free_port
from tests.harness.mcp_calls import create_record, wait_for_mcp_server
from tests.harness.polling import wait_until
from tests.interop.conformance.content import GIF
from tests.interop.node import build_node_command
from tests.interop.servers.comparison import (
    CLIENT_MODES,
    assert_results_equal,
    collect_progress,
    collect_results,
    create_server_toolset,
    open_http_client,
)
from tests.interop.servers.processes import start_server_process

pytestmark = pytest.mark.timeout(900)
all_transports = pytest.mark.parametrize("transport", ["stdio", "sse", "http"])
both_eras = pytest.mark.parametrize("mode", CLIENT_MODES)

VERSION = "2026.8.31"
PRELOAD_PATH = Path(__file__).parent / "servers/bind_loopback.mjs"
DOCUMENT_URI = "demo://resource/static/document/architecture.md"
TEXT_TEMPLATE = types.ResourceTemplateReference(uri="demo://resource/dynamic/text/{resourceId}")
TEAM_PROMPT = types.PromptReference(name="completable-prompt")
# `gzip-file-as-resource` is never called, because it fetches from the network.
EVERYTHING_REQUESTS = [
    ("list_tools",),
    ("call_tool", "echo", {"message": "één\n✓"}),
    ("call_tool", "get-sum", {"a": 2, "b": 0.5}),
    ("call_tool", "get-tiny-image", {}),
    ("call_tool", "get-annotated-message", {"messageType": "error", "includeImage": True}),
    ("call_tool", "get-structured-content", {"location": "Chicago"}),
    ("call_tool", "get-resource-links", {"count": 3}),
    ("call_tool", "get-resource-reference", {"resourceType": "Text", "resourceId": 2}),
    ("list_resources",),
    ("list_resource_templates",),
    ("read_resource", DOCUMENT_URI),
    ("read_resource", "demo://resource/dynamic/text/2"),
    ("read_resource", "demo://unknown"),
    ("list_prompts",),
    ("get_prompt", "simple-prompt"),
    ("get_prompt", "args-prompt", {"city": "Utrecht"}),
    ("get_prompt", "resource-prompt", {"resourceType": "Text", "resourceId": "3"}),
    ("get_prompt", "unknown"),
    ("complete", TEAM_PROMPT, {"name": "department", "value": "E"}),
    ("complete", TEAM_PROMPT, {"name": "name", "value": ""}, {"department": "Sales"}),
    ("complete", TEXT_TEMPLATE, {"name": "resourceId", "value": "1"}),
]


@dataclass
class Deployment:
    key: str
    entries: dict
    toolset_urls: dict
    files_directory: Path

    def open_direct_client(self, name, **options):
        entry = self.entries[name]
        if "command" in entry:
            return Client(StdioServerParameters(**entry), mode="legacy", **options)
        if entry["type"] == "sse":
            return Client(sse_client(entry["url"]), mode="legacy", **options)
        return open_http_client(entry["url"], mode="legacy", **options)

    def open_toolset_client(self, name, mode, **options):
        return open_http_client(self.toolset_urls[name], self.key, mode=mode, **options)


@pytest.fixture(scope="module")
def deployment(start_module_up, tmp_path_factory):
    directory, files_directory = tmp_path_factory.mktemp("logs"), tmp_path_factory.mktemp("files")
    (node, everything), (_, filesystem) = (
        build_node_command(f"@modelcontextprotocol/server-{name}", VERSION, "dist/index.js")
        for name in ("everything", "filesystem")
    )
    with contextlib.ExitStack() as cleanup:

        def start_everything(transport):
            command = [node, "--import", PRELOAD_PATH, everything, transport]
            port, log_path = find_free_port(), directory / f"{transport}.log"
            process = start_server_process(command, port, {"PORT": str(port)}, log_path)
            return cleanup.enter_context(process)

        entries = {
            "stdio": {"command": node, "args": [everything, "stdio"]},
            "sse": {"type": "sse", "url": start_everything("sse") + "/sse"},
            "files": {"command": node, "args": [filesystem, str(files_directory)]},
        }
        config_path = directory / "mcp.json"
        config_path.write_text(json.dumps({"mcpServers": entries}))
        env = {"SIDELANE_EGRESS_ALLOW": f"{LOOPBACK}/32", "SIDELANE_MCP_CONFIG": str(config_path)}
        sidelane = start_module_up(env=env)
        entries["http"] = {"type": "http", "url": start_everything("streamableHttp") + "/mcp"}
        create_record(sidelane.api, "mcp_servers", name="http", url=entries["http"]["url"])
        for name in entries:
            wait_until(lambda name=name: sidelane.api.get(f"/mcp_servers/{name}").is_success)
            record = wait_for_mcp_server(sidelane.api, name)
            assert (record["status"], record["warnings"]) == ("ready", []), record
        toolset_urls = {name: create_server_toolset(sidelane, name) for name in entries}
        yield Deployment(sidelane.key, entries, toolset_urls, files_directory)


@all_transports
@both_eras
async def test_everything_results_equal_direct_results(deployment, transport, mode):
    async with deployment.open_direct_client(transport) as direct:
        expected = await collect_results(direct, EVERYTHING_REQUESTS)
        instructions = direct.instructions
    async with deployment.open_toolset_client(transport, mode) as proxied:
        actual = await collect_results(proxied, EVERYTHING_REQUESTS)
        assert proxied.instructions.strip() == instructions.strip()
    assert_results_equal(actual, expected, error_count=2)


@all_transports
@both_eras
async def test_everything_progress_equals_direct_progress(deployment, transport, mode):
    call = ("trigger-long-running-operation", {"duration": 0.6, "steps": 3})
    async with deployment.open_direct_client(transport) as direct:
        expected = await collect_progress(direct, *call)
    assert len(expected[0]) == 3
    async with deployment.open_toolset_client(transport, mode) as proxied:
        assert await collect_progress(proxied, *call) == expected


@all_transports
async def test_everything_elicitation_equals_direct_elicitation(deployment, transport):
    elicitations = []

    async def accept_elicitation(context, params):
        elicitations.append((params.message, params.requested_schema))
        return types.ElicitResult(action="accept", content={"name": "Ada"})

    requests = [("call_tool", "trigger-elicitation-request", {})]
    options = {"elicitation_callback": accept_elicitation}
    async with deployment.open_direct_client(transport, **options) as direct:
        expected = await collect_results(direct, requests)
        expected_names = {tool.name for tool in (await direct.list_tools()).tools}
    async with deployment.open_toolset_client(transport, "legacy", **options) as proxied:
        actual = await collect_results(proxied, requests)
        assert {tool.name for tool in (await proxied.list_tools()).tools} == expected_names
    assert_results_equal(actual, expected)
    direct_elicitation, proxied_elicitation = elicitations
    assert proxied_elicitation == direct_elicitation


@all_transports
@pytest.mark.filterwarnings("ignore:.*subscribe")
async def test_everything_resource_updates_equal_direct_updates(deployment, transport):
    async def receive_update(open_client, *arguments):
        updates, uri = asyncio.Queue(), None

        async def record_update(message):
            if isinstance(message, types.ResourceUpdatedNotification):
                updates.put_nowait(message.params.uri)

        async with open_client(transport, *arguments, message_handler=record_update) as client:
            await client.subscribe_resource(DOCUMENT_URI)
            await client.call_tool("toggle-subscriber-updates", {})
            with contextlib.suppress(TimeoutError):
                uri = await asyncio.wait_for(updates.get(), 15)
            await client.call_tool("toggle-subscriber-updates", {})
            await client.unsubscribe_resource(DOCUMENT_URI)
        return uri

    assert await receive_update(deployment.open_direct_client) == DOCUMENT_URI
    assert await receive_update(deployment.open_toolset_client, "legacy") == DOCUMENT_URI


@all_transports
async def test_everything_task_only_tool_returns_its_result(deployment, transport):
    async with deployment.open_toolset_client(transport, "auto") as proxied:
        result = await proxied.call_tool("simulate-research-query", {"topic": "tides"})
    assert not result.is_error, result
    assert "Research Report: tides" in result.content[0].text


@both_eras
async def test_filesystem_results_equal_direct_results(deployment, mode, tmp_path):
    root = deployment.files_directory
    image_path, denied_path = root / "pixel.gif", tmp_path / "denied.txt"
    image_path.write_bytes(base64.b64decode(GIF))
    denied_path.write_text("Outside the allowed directory.")
    draft_path, final_path = f"{root}/notes/draft.txt", root / "notes/final.txt"
    calls = [
        ("list_allowed_directories", {}),
        ("create_directory", {"path": f"{root}/notes"}),
        ("write_file", {"path": draft_path, "content": "één\ntwo\n" + "line\n" * 50_000}),
        ("edit_file", {"path": draft_path, "edits": [{"oldText": "two", "newText": "three"}]}),
        ("move_file", {"source": draft_path, "destination": str(final_path)}),
        ("read_text_file", {"path": str(final_path)}),
        ("read_multiple_files", {"paths": [str(final_path), draft_path]}),
        ("read_media_file", {"path": str(image_path)}),
        ("list_directory", {"path": str(root)}),
        ("list_directory_with_sizes", {"path": f"{root}/notes"}),
        ("directory_tree", {"path": str(root)}),
        ("search_files", {"path": str(root), "pattern": "**/*.txt"}),
        ("read_text_file", {"path": str(denied_path)}),
    ]
    requests = [("list_tools",), *(("call_tool", *call) for call in calls)]

    async def run_requests(client_context):
        async with client_context as client:
            results = await collect_results(client, requests)
        assert final_path.read_text().startswith("één\nthree\n")
        final_path.unlink()
        final_path.parent.rmdir()
        return results

    expected = await run_requests(deployment.open_direct_client("files"))
    actual = await run_requests(deployment.open_toolset_client("files", mode))
    assert_results_equal(actual, expected, error_count=1)
