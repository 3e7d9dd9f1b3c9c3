"""Uvicorn's WebSocket protocol, with a shutdown that drains requests as HTTP's does."""

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

# True in the ASGI scope while a request is in flight. The application must then close the
# connection itself if the gateway is stopping.
IS_BUSY_KEY = "sidelane.is_busy"


class GatewayWebSocketProtocol(WebSocketsSansIOProtocol):
    def shutdown(self) -> None:
        # There is no `scope` until a valid handshake has been parsed.
        if not getattr(self, "scope", {}).get(IS_BUSY_KEY):
            super().shutdown()
