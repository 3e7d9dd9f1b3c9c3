"""Revisions, reserved names and error codes of the Model Context Protocol."""

STATELESS_REVISION = "2026-07-28"
# These start with `initialize`. Newest first. Revisions are dates, so they compare as strings.
HANDSHAKE_REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
REVISIONS = (STATELESS_REVISION, *HANDSHAKE_REVISIONS)

REVISION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO_KEY = "io.modelcontextprotocol/clientInfo"
SERVER_INFO_KEY = "io.modelcontextprotocol/serverInfo"

# The methods during which a server may request input from the client.
INTERACTIVE_METHODS = ("tools/call", "prompts/get", "resources/read")

REVISION_HEADER = "mcp-protocol-version"
METHOD_HEADER = "mcp-method"
NAME_HEADER = "mcp-name"
SESSION_HEADER = "mcp-session-id"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
UNSUPPORTED_REVISION = -32022
URL_ELICITATION_REQUIRED = -32042

IMPLEMENTATION = {"name": "sidelane", "version": "1"}
