"""Starts every handler."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from sidelane_dispatch.connectors import handler as connectors
from sidelane_dispatch.context import DispatchContext
from sidelane_dispatch.scripts import handler as scripts
from sidelane_egress import EgressClient, EgressSettings
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.settings import load_settings


@asynccontextmanager
async def serve(runtime: Runtime) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        egress = await stack.enter_async_context(EgressClient(load_settings(EgressSettings)))
        for handler in connectors, scripts:
            await stack.enter_async_context(handler.serve(DispatchContext(runtime, egress)))
        yield
