"""Serves stdio and HTTP+SSE MCP servers over streamable HTTP."""
