"""A server on the official SDK. With a port argument it serves HTTP+SSE, and otherwise stdio."""

import os
import sys

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sdk")


@server.tool()
async def get_token(context: Context) -> str:
    await context.report_progress(1, 2)
    if len(sys.argv) > 1:
        return context.request_context.request.headers["x-token"]
    return os.environ["TOKEN"]


if "exit" in sys.argv:

    @server.tool()
    def exit_process() -> None:
        os._exit(1)


if len(sys.argv) > 1:
    server.run("sse", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
