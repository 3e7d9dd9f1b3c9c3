"""Identifies the MCP server records that the proxy maintains for the runner's servers."""

from typing import Any

from sidelane_runtime.records import Record

# The value of `Record.created_by`, which no request can set. It is not a valid user or key id.
RUNNER_CREATOR = "mcp-runner"


def is_runner_server(record: Record[Any]) -> bool:
    return record.created_by == RUNNER_CREATOR
