"""Reads the change notifications of an upstream server of any revision."""

from collections.abc import Callable
from dataclasses import replace

from sidelane_mcp_proxy.client.mcp_client import McpClient
from sidelane_mcp_proxy.client.messages import Endpoint, Json, McpChannel, UpstreamError
from sidelane_mcp_proxy.transports.streamable_http import (
    StreamableHttpTransport,
    build_jsonrpc_request,
)
from sidelane_protocols.mcp.subscriptions import (
    ACKNOWLEDGED,
    CAPABILITY_BY_FIELD,
    LISTEN,
    SUBSCRIBE,
    URIS_FIELD,
)

# The stream is then opened again, with current credentials.
MAX_STREAM_SECONDS = 3600


async def read_notifications(
    transport: StreamableHttpTransport,
    endpoint: Endpoint,
    requested: Json,
    on_ready: Callable[[Json], None],
) -> None:
    """Pass notifications to `endpoint.options.on_message` until the stream ends.

    `on_ready` receives the part of the filter `requested` that the server accepted. The stream has
    a session of its own, if the server has sessions.
    """
    description: Json = {}
    endpoint = replace(endpoint, on_server_description=description.update)
    client = McpClient(transport, max_sessions=0)
    with client.sessions.acquire_session(None, endpoint) as session:
        channel = await client.open_channel(session, endpoint)
        supported = select_supported(requested, description.get("capabilities"))
        stream_endpoint = replace(endpoint, timeout=MAX_STREAM_SECONDS)
        if not supported:
            on_ready({})
        elif channel.is_stateless:
            await _listen(client, stream_endpoint, supported, on_ready)
        else:

            async def subscribe_all() -> None:
                for uri in supported.get(URIS_FIELD, ()):
                    await send_subscription(transport, endpoint, channel, SUBSCRIBE, uri)
                on_ready(supported)

            if not await transport.read_session_stream(stream_endpoint, channel, subscribe_all):
                on_ready({})


async def send_subscription(
    transport: StreamableHttpTransport,
    endpoint: Endpoint,
    channel: McpChannel,
    method: str,
    uri: str,
) -> None:
    request = build_jsonrpc_request(method, {"uri": uri})
    (await transport.send_request(endpoint, channel, request)).get_result()


async def _listen(
    client: McpClient, endpoint: Endpoint, supported: Json, on_ready: Callable[[Json], None]
) -> None:
    on_message = endpoint.options.on_message

    async def handle_message(message: Json) -> Json | None:
        if message["method"] != ACKNOWLEDGED:
            return await on_message(message) if on_message else None
        params = message.get("params")
        accepted = params.get("notifications") if isinstance(params, dict) else None
        if not isinstance(accepted, dict):
            raise UpstreamError(f"sent {ACKNOWLEDGED} without params.notifications.")
        result = {field: value for field, value in supported.items() if accepted.get(field)}
        if URIS_FIELD in result:
            uris = accepted[URIS_FIELD] if isinstance(accepted[URIS_FIELD], list) else []
            result[URIS_FIELD] = [uri for uri in supported[URIS_FIELD] if uri in uris]
        on_ready(result)
        return None

    endpoint = replace(endpoint, options=replace(endpoint.options, on_message=handle_message))
    (await client.send_request(endpoint, None, LISTEN, {"notifications": supported})).get_result()


def select_supported(requested: Json, capabilities: object) -> Json:
    def is_supported(field: str) -> bool:
        name = CAPABILITY_BY_FIELD.get(field, "resources")
        options = capabilities.get(name) if isinstance(capabilities, dict) else None
        option = "subscribe" if field == URIS_FIELD else "listChanged"
        return isinstance(options, dict) and options.get(option) is True

    return {field: value for field, value in requested.items() if is_supported(field)}
