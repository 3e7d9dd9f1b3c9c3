"""Opens and closes the proxy's connection to the runner."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sidelane_egress import EgressSettings
from sidelane_mcp_proxy.runner.egress import RunnerEgressClient
from sidelane_mcp_proxy.runner.registration import RunnerRegistrar
from sidelane_mcp_proxy.runner.settings import RunnerClientSettings
from sidelane_mcp_proxy.transports.streamable_http import StreamableHttpTransport
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.settings import load_settings
from sidelane_validation.mcp.server import McpServer


@asynccontextmanager
async def connect_runner(runtime: Runtime) -> AsyncIterator[StreamableHttpTransport | None]:
    """Register the runner's servers, and yield their transport, or None without a runner."""
    settings = load_settings(RunnerClientSettings)
    url, token = settings.mcp_runner_url, settings.mcp_runner_token
    await runtime.registry.watch_collections(McpServer)
    registrar = RunnerRegistrar(runtime, settings.mcp_runner_call_timeout_seconds)
    if url is None or token is None:
        await registrar.start(None)
        yield None
        return
    async with RunnerEgressClient(load_settings(EgressSettings), url, token) as egress:
        transport = StreamableHttpTransport(egress, runtime.tasks)
        await registrar.start(egress)
        try:
            yield transport
        finally:
            await transport.close()
