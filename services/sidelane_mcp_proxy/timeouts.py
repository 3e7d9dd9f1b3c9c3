"""Excludes the time that a person takes to respond from a server's timeout."""

import asyncio

from sidelane_mcp_proxy.client.messages import Json, MessageHandler


def suspend_timeout(handler: MessageHandler, timeout: asyncio.Timeout) -> MessageHandler:
    """Wrap `handler`, so that `timeout` is suspended while it handles an elicitation request."""

    async def handle_message(message: Json) -> Json | None:
        deadline = timeout.when()
        if message["method"] != "elicitation/create" or deadline is None or timeout.expired():
            return await handler(message)
        loop = asyncio.get_running_loop()
        remaining_seconds = deadline - loop.time()
        timeout.reschedule(None)
        try:
            return await handler(message)
        finally:
            timeout.reschedule(loop.time() + remaining_seconds)

    return handle_message
