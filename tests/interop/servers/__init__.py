"""Third-party MCP servers, and the comparison of their results with a toolset's."""
