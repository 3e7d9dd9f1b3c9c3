"""The client of one upstream MCP server: negotiates the revision and sends requests."""

import asyncio
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager

from pydantic_core import to_json

from sidelane_mcp_proxy.client.messages import (
    Endpoint,
    InputRequiredError,
    Json,
    McpChannel,
    McpResponse,
    UpstreamError,
)
from sidelane_mcp_proxy.client.sessions import McpSession, SessionPool
from sidelane_mcp_proxy.transports.streamable_http import (
    StreamableHttpTransport,
    build_jsonrpc_request,
)
from sidelane_protocols.mcp import constants

_STATELESS = McpChannel(constants.STATELESS_REVISION)
_STATELESS_META = {
    constants.REVISION_KEY: constants.STATELESS_REVISION,
    constants.CLIENT_INFO_KEY: constants.IMPLEMENTATION,
}
_INITIALIZE_PARAMS = {
    "protocolVersion": constants.HANDSHAKE_REVISIONS[0],
    "clientInfo": constants.IMPLEMENTATION,
}


class McpClient:
    def __init__(self, transport: StreamableHttpTransport, max_sessions: int) -> None:
        self._transport = transport
        self.sessions = SessionPool(max_sessions, transport.end_session)
        self.revision: str | None = None
        self._shared_channel: McpChannel | None = None  # set while the server is sessionless

    @property
    def is_sessionless(self) -> bool:
        """True if this replica has observed that the server issues no session ids."""
        return self._shared_channel is not None

    def create_sibling(self) -> McpClient:
        """Return a client that shares no session with this one, but needs no revision probe."""
        sibling = McpClient(self._transport, max_sessions=1)
        sibling.revision = self.revision
        if self.revision == constants.STATELESS_REVISION:
            sibling._shared_channel = _STATELESS
        return sibling

    def reset_revision(self) -> None:
        self.revision = self._shared_channel = None

    def acquire_session(
        self, endpoint: Endpoint, owner: Hashable
    ) -> AbstractContextManager[McpSession]:
        return self.sessions.acquire_session(_build_session_key(endpoint, owner), endpoint)

    def end_session(self, endpoint: Endpoint, owner: Hashable) -> None:
        self.sessions.end_session(_build_session_key(endpoint, owner))

    async def send_request(
        self,
        endpoint: Endpoint,
        owner: Hashable,
        method: str,
        params: Json,
        routing_headers: Sequence[tuple[str, str]] = (),
    ) -> McpResponse:
        """Send `method` in the session of `owner`. Only stateless servers get `routing_headers`."""
        channel, response = _STATELESS, None
        if self._shared_channel is _STATELESS:
            response = await self._send_on_channel(
                endpoint, channel, method, params, routing_headers
            )
            if not response.is_session_rejected:
                return response
        with self.acquire_session(endpoint, owner) as session:
            if response is None:
                channel = (
                    session.channel
                    or self._shared_channel
                    or await self.open_channel(session, endpoint)
                )
                response = await self._send_on_channel(
                    endpoint, channel, method, params, routing_headers
                )
            if not response.is_session_rejected:
                # Not retried: the error may come from a tool that has already run.
                if session.channel is channel and response.reports_expired_session:
                    session.channel = None
                return response
            # The server has restarted, perhaps as another version.
            if channel in (session.channel, self._shared_channel):
                session.channel = None
                self.reset_revision()
            new_channel = await self.open_channel(session, endpoint)
            if new_channel == channel and new_channel.session_id is None:
                return response
            return await self._send_on_channel(
                endpoint, new_channel, method, params, routing_headers
            )

    async def is_legacy_sse_endpoint(self, endpoint: Endpoint) -> bool:
        return await self._transport.is_legacy_sse_endpoint(endpoint)

    async def open_channel(self, session: McpSession, endpoint: Endpoint) -> McpChannel:
        async with session.open_lock:
            if existing_channel := session.channel or self._shared_channel:
                return existing_channel
            stateless = self.revision is None and await self._is_stateless(endpoint)
            channel = _STATELESS if stateless else await self._initialize_session(endpoint)
            self.revision = channel.revision
            if channel.session_id is None:
                self._shared_channel = channel
            else:
                session.channel = channel
            return channel

    async def _is_stateless(self, endpoint: Endpoint) -> bool:
        response = await self._send_on_channel(endpoint, _STATELESS, "server/discover", {})
        result = response.message.get("result")
        if isinstance(result, dict) and endpoint.on_server_description:
            endpoint.on_server_description(result)
        supported = result.get("supportedVersions") if isinstance(result, dict) else None
        return isinstance(supported, list) and constants.STATELESS_REVISION in supported

    async def _initialize_session(self, endpoint: Endpoint) -> McpChannel:
        params = _INITIALIZE_PARAMS | {"capabilities": endpoint.options.session_capabilities}
        response = await self._transport.send_request(
            endpoint, None, build_jsonrpc_request("initialize", params)
        )
        if response.status == 400:
            self.reset_revision()
        result = response.get_result()
        revision = result.get("protocolVersion")
        if revision not in constants.HANDSHAKE_REVISIONS:
            unusable_channel = McpChannel(constants.HANDSHAKE_REVISIONS[0], response.session_id)
            self._transport.end_session(endpoint, unusable_channel)
            raise UpstreamError("uses no protocol revision that Sidelane supports.")
        if endpoint.on_server_description:
            endpoint.on_server_description(result)
        channel = McpChannel(revision, response.session_id, result.get("capabilities"))
        try:
            await self._transport.send_message(
                endpoint, channel, {"method": "notifications/initialized"}
            )
        except BaseException:
            self._transport.end_session(endpoint, channel)
            raise
        return channel

    async def _send_on_channel(
        self,
        endpoint: Endpoint,
        channel: McpChannel,
        method: str,
        params: Json,
        routing_headers: Sequence[tuple[str, str]] = (),
    ) -> McpResponse:
        if endpoint.traceparent:
            params = params | {
                "_meta": params.get("_meta", {}) | {"traceparent": endpoint.traceparent}
            }
        if (
            call_params := endpoint.options.call_params
        ) and method in constants.INTERACTIVE_METHODS:
            meta = call_params.get("_meta", {}) | params.get("_meta", {})
            params = call_params | params | {"_meta": meta}
        if channel.is_stateless:
            meta = {
                **params.get("_meta", {}),
                **_STATELESS_META,
                constants.CAPABILITIES_KEY: endpoint.options.capabilities,
            }
            request = build_jsonrpc_request(method, params | {"_meta": meta})
            headers = (constants.METHOD_HEADER, method), *routing_headers
            response = await self._transport.send_request(endpoint, channel, request, headers)
            if "elicitation" in endpoint.options.capabilities:
                _check_input_requests(response)
            return response
        request = build_jsonrpc_request(method, params)
        try:
            return await self._transport.send_request(endpoint, channel, request)
        except asyncio.CancelledError:
            # In these revisions a closed connection cancels nothing.
            self._transport.cancel_request(endpoint, channel, request["id"])
            raise


def _build_session_key(endpoint: Endpoint, owner: Hashable) -> Hashable:
    # A session's capabilities are fixed by `initialize`.
    capabilities = endpoint.options.session_capabilities
    # A new grant may be for another account at the server.
    return owner, endpoint.grant, to_json(capabilities) if capabilities else None


def _check_input_requests(response: McpResponse) -> None:
    result = response.message.get("result")
    if not isinstance(result, dict) or result.get("resultType") != "input_required":
        return
    requests, state = result.get("inputRequests"), result.get("requestState")
    if not isinstance(requests, dict | None) or not isinstance(state, str | None):
        raise UpstreamError("returned malformed inputRequests or requestState.")
    if requests:
        raise InputRequiredError(requests, state)
