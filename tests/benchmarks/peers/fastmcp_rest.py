"""A REST API as an MCP tool. It runs in FastMCP's environment, not in ours."""

import json
import os

import httpx2
import uvicorn
from fastmcp import FastMCP
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier

server = FastMCP.from_openapi(
    json.loads(os.environ["OPENAPI"]),
    client=httpx2.AsyncClient(base_url=os.environ["UPSTREAM"]),
    auth=StaticTokenVerifier({os.environ["KEY"]: {"client_id": "bench", "scopes": []}}),
)
app = server.http_app(stateless_http=True, json_response=True)
uvicorn.run(app, host="127.0.0.1", port=int(os.environ["PORT"]), log_level="error")
