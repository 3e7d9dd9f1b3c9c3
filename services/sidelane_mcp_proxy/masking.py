"""Masks secrets in an upstream server's stream messages."""

from collections.abc import Sequence

from sidelane_core.masking import Masker
from sidelane_mcp_proxy.client.messages import Json, MessageHandler
from sidelane_tools.definition_masking import mask_definitions


def mask_messages(handler: MessageHandler, secrets: Sequence[str]) -> MessageHandler:
    """Wrap `handler` to mask `secrets`, which an OAuth exchange may extend, in `params`."""

    async def handle_message(message: Json) -> Json | None:
        params = message.get("params")
        masked = mask_definitions([params if isinstance(params, dict) else {}], Masker(secrets))
        return await handler(message | {"params": masked[0]})

    return handle_message
