"""Tags a reasoning signature with its provider, so that it is never sent to another one."""

from typing import Literal, get_args

SignatureOrigin = Literal[
    "anthropic",
    "anthropic-redacted",
    "anthropic-compaction",
    "openai",
    "openai-compaction",
    "chat",
    "chat-state",
]
_TAGS = tuple(f"{origin}:" for origin in get_args(SignatureOrigin))


def tag_signature(origin: SignatureOrigin, signature: str) -> str:
    return f"{origin}:{signature}"


def untag_signature(origin: SignatureOrigin, tagged_signature: str | None) -> str | None:
    tag, _, signature = (tagged_signature or "").partition(":")
    return signature if tag == origin else None


def is_tagged(text: str) -> bool:
    """Return False if `text` is from a conversation that started directly at the provider."""
    return text.startswith(_TAGS)
