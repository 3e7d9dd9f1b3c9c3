VERSION = "2026-07-28"


def build_mcp_call(tool, arguments, headers=None, *, meta=None, capabilities=None, **params):
    """Return the headers and the body of a stateless `tools/call` for `tool`."""
    headers = {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": VERSION,
        "Mcp-Method": "tools/call",
        "Mcp-Name": tool,
        **(headers or {}),
    }
    meta = {
        "io.modelcontextprotocol/protocolVersion": VERSION,
        "io.modelcontextprotocol/clientInfo": {"name": "bench", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": capabilities or {},
        **(meta or {}),
    }
    params = {"name": tool, "arguments": arguments, "_meta": meta, **params}
    return headers, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
