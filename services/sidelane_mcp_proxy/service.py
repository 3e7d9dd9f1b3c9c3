"""Starts the proxy."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from sidelane_contracts.mcp import CALL_MCP_TOOL, REFRESH_MCP_SERVER, REFRESH_WITH_VARIABLES
from sidelane_contracts.mcp_preview import PREVIEW_MCP_SERVER
from sidelane_egress import EgressClient, EgressSettings
from sidelane_egress.auth.credentials import CredentialProvider
from sidelane_mcp_proxy.interactive_calls import InteractiveCalls
from sidelane_mcp_proxy.preview import preview_tool_list
from sidelane_mcp_proxy.runner.lifecycle import connect_runner
from sidelane_mcp_proxy.server_connection import ProxyContext
from sidelane_mcp_proxy.server_manager import ServerManager
from sidelane_mcp_proxy.settings import McpProxySettings
from sidelane_mcp_proxy.transports.streamable_http import StreamableHttpTransport
from sidelane_mcp_proxy.watches import WatchManager
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.settings import load_settings
from sidelane_tools.user_tokens import UserTokenCache

_CLEANUP_INTERVAL_SECONDS = 5


@asynccontextmanager
async def serve(runtime: Runtime) -> AsyncIterator[None]:
    settings = load_settings(McpProxySettings)
    async with (
        EgressClient(load_settings(EgressSettings)) as egress,
        EgressClient(load_settings(EgressSettings)) as stream_egress,
        connect_runner(runtime) as runner_transport,
    ):
        transport = StreamableHttpTransport(egress, runtime.tasks)
        credentials = CredentialProvider(egress, await UserTokenCache.start(runtime))
        proxy = ProxyContext(runtime, settings, transport, credentials, runner_transport)
        servers = ServerManager(proxy)
        await servers.start()
        stream_transport = StreamableHttpTransport(stream_egress, runtime.tasks)
        await WatchManager(proxy, servers, stream_transport).start()
        await InteractiveCalls(runtime.bus, servers).start()
        runtime.tasks.spawn_periodic(_CLEANUP_INTERVAL_SECONDS, servers.remove_stale_state)
        await runtime.bus.register_handler(CALL_MCP_TOOL, servers.call_tool)
        await runtime.bus.register_handler(REFRESH_MCP_SERVER, servers.refresh_tool_list)
        await runtime.bus.register_handler(REFRESH_WITH_VARIABLES, servers.refresh_with_variables)
        await runtime.bus.register_handler(PREVIEW_MCP_SERVER, partial(preview_tool_list, proxy))
        try:
            yield
        finally:
            servers.close()
            await transport.close()
            await stream_transport.close()
