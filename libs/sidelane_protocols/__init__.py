"""Wire formats without I/O: MCP, SSE and the model APIs' errors."""
