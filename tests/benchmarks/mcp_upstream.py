"""A stateless, low-CPU upstream MCP server for both the legacy and the modern revision."""

import json
from functools import cache

from tests.benchmarks import orders
from tests.benchmarks.mcp_call import VERSION
from tests.benchmarks.upstream import encode_response

_SCHEMA = {
    "type": "object",
    "properties": {
        "status": {"type": "string", "description": "Only the orders in this state."},
        "limit": {"type": "integer", "minimum": 1, "description": "How many to give at most."},
    },
}
_CACHING = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
_SERVER_INFO = {"capabilities": {"tools": {}}, "serverInfo": {"name": "orders", "version": "1"}}


def handle_request(target, headers, body, tools="1"):
    if not body:
        return encode_response(b"", 405)
    request = json.loads(body)
    if "id" not in request:
        return encode_response(b"", 202)
    match request["method"]:
        case "tools/call":
            result = _call_tool(
                headers.get(b"x-customer-token", b""), request["params"]["arguments"]
            )
        case "tools/list":
            result = _encode_tool_list(int(tools))
        case "initialize":
            result = _encode_json(
                _SERVER_INFO | {"protocolVersion": request["params"]["protocolVersion"]}
            )
        case _:
            result = _encode_json(_SERVER_INFO | _CACHING | {"supportedVersions": [VERSION]})
    return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (_encode_json(request["id"]), result)


def build_server_declaration(upstream_url):
    secret = {"customer_token": {"type": "string", "x-secret": True}}
    return {
        "name": "shop",
        "url": f"{upstream_url}/mcp",
        "headers": {"X-Customer-Token": "{@customer_token}"},
        "call_variables": {"properties": secret, "required": ["customer_token"]},
    }


def _call_tool(token, arguments):
    """Return the marker only if both `token` and `arguments` are the expected ones."""
    return _encode_result(token.startswith(b"customer-token-") and arguments == orders.ARGUMENTS)


@cache
def _encode_result(is_valid):
    content = [{"type": "text", "text": orders.ONE_KILOBYTE.decode() if is_valid else "Refused."}]
    return _encode_json({"resultType": "complete", "content": content, "isError": not is_valid})


@cache
def _encode_tool_list(count):
    names = ["orders", *(f"orders_{number:05}" for number in range(1, count))]
    definition = {
        "description": "Open orders of this customer, newest first.",
        "inputSchema": _SCHEMA,
    }
    return _encode_json(_CACHING | {"tools": [{"name": name, **definition} for name in names]})


def _encode_json(value):
    return json.dumps(value, separators=(",", ":")).encode()
