"""The header with which an application groups its requests into a conversation."""

from sidelane_core.errors import make_validation_error
from sidelane_gateway.identity import Identity

CONVERSATION_HEADER = "Sidelane-Conversation"
_MAX_NAME_CHARS = 256


def join_conversation(identity: Identity, name: str | None) -> Identity:
    """Return `identity` in the conversation `name`. Set its end user first."""
    if name is None:
        return identity
    if not 0 < len(name) <= _MAX_NAME_CHARS:
        message = f"{CONVERSATION_HEADER} must have 1 to {_MAX_NAME_CHARS} characters."
        raise make_validation_error(CONVERSATION_HEADER, message)
    conversations = (identity.caller.derive_conversation_id("header", name),)
    return identity._replace(
        caller=identity.caller.model_copy(update={"conversations": conversations})
    )
