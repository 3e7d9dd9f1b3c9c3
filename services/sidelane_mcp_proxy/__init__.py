"""Calls upstream MCP servers and reads their tool lists."""
