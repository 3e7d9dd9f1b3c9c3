"""Connects the proxy to the MCP runner, which hosts stdio and HTTP+SSE servers."""
