"""Makes the runner's MCP servers read-only: only the operator's file defines them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from sidelane_core.errors import ServiceError
from sidelane_gateway.gateway import Gateway
from sidelane_runtime.records import Record
from sidelane_tools.runner_servers import is_runner_server


async def _reject_change(record: Record[Any], new_record: Record[Any] | None) -> None:
    if is_runner_server(record):
        message = "The MCP runner hosts this server. Change or remove it in SIDELANE_MCP_CONFIG."
        raise ServiceError("conflict", message)


@asynccontextmanager
async def register_runner_hook(gateway: Gateway) -> AsyncIterator[None]:
    gateway.change_hooks.append(_reject_change)
    yield
