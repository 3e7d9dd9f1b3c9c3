"""Sends the same requests to a server and to a toolset, with the official SDK's client."""

import contextlib
import json
import re

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from tests.harness.mcp_calls import VARIABLES_META_KEY

# The values of the client's `mode` that select revision 2026-07-28 and a handshake revision.
CLIENT_MODES = ["auto", "legacy"]
# These describe the responding server and its revision, so they differ by design.
_ENVELOPE_FIELDS = {"meta", "result_type", "ttl_ms", "cache_scope"}
_TIME_OF_DAY = re.compile(r"\d{1,2}:\d\d:\d\d(\s[AP]M)?")


def create_server_toolset(sidelane, server_name):
    """Create a toolset with everything of one server, under its own names. Return its URL."""
    tools = [{"name": f"mcp__{server_name}__*", "as": "*"}]
    declaration = {"name": server_name, "tools": tools, "servers": [server_name]}
    return sidelane.url + sidelane.post_record("/toolsets", declaration)["mcp_path"]


@contextlib.asynccontextmanager
async def open_http_client(url, token=None, **options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), cache=None, **options) as client,
    ):
        yield client


async def collect_results(client, requests, variables=None):
    """Return each request's normalised result. A request is `(client method, *arguments)`."""
    options = {"meta": {VARIABLES_META_KEY: variables}} if variables else {}
    results = {}
    for index, (method, *arguments) in enumerate(requests):
        label = f"{index}: {method}{arguments}"[:100]
        try:
            result = await getattr(client, method)(*arguments, **options)
        except MCPError:
            results[label] = "JSON-RPC error"
        else:
            results[label] = _normalize_result(result)
    return results


async def collect_progress(client, tool, arguments, variables=None):
    """Call `tool`, and return its progress notifications and its result."""
    notifications = []

    async def record_progress(*fields):
        notifications.append(fields)

    meta = {VARIABLES_META_KEY: variables} if variables else None
    result = await client.call_tool(tool, arguments, progress_callback=record_progress, meta=meta)
    return notifications, _normalize_result(result)


def assert_results_equal(actual, expected, error_count=0):
    """`error_count` is how many requests must fail, so that two failures cannot pass as equal."""
    failed_labels = [
        label
        for label, result in expected.items()
        if result == "JSON-RPC error" or result.get("isError")
    ]
    assert len(failed_labels) == error_count, failed_labels
    assert actual == expected


def _normalize_result(result):
    fields = result.model_dump(
        mode="json", by_alias=True, exclude_none=True, exclude=_ENVELOPE_FIELDS
    )
    if "tools" in fields:
        # A toolset sorts its tools, and runs a task itself for a client that has no tasks.
        fields["tools"] = {tool["name"]: tool | {"execution": None} for tool in fields["tools"]}
    return json.loads(_TIME_OF_DAY.sub("TIME", json.dumps(fields, ensure_ascii=False)))
