"""A client for MCP servers of every revision, over streamable HTTP."""
