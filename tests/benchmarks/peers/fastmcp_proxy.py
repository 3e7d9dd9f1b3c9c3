"""An upstream MCP server behind FastMCP. It runs in FastMCP's environment, not in ours."""

import os

import uvicorn
from fastmcp.server import create_proxy
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier

server = create_proxy(
    os.environ["UPSTREAM"],
    mode=os.environ["MODE"],
    auth=StaticTokenVerifier({os.environ["KEY"]: {"client_id": "bench", "scopes": []}}),
)
app = server.http_app(stateless_http=True, json_response=True)
uvicorn.run(app, host="127.0.0.1", port=int(os.environ["PORT"]), log_level="error")
