"""The request to list the tools of an MCP server whose declaration is not stored yet."""

from sidelane_contracts.base import Message, RawJson, Subject


class DraftServer(Message):
    org: str
    id: str
    # The declaration as it would be stored, with its secrets as ciphertext.
    text: str
    sealed: dict[str, str]


# The reply is the server's tool list, or the error from fetching it. Nothing is stored.
PREVIEW_MCP_SERVER = Subject("mcp-proxy", "preview", DraftServer, RawJson)
