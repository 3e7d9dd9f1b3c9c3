"""Test helpers for Sidelane's MCP features."""

from tests.harness.api import SECRET, assert_created, build_object_schema
from tests.harness.api import call_tool_ok as call_over_rest
from tests.harness.mcp_sdk import MODERN
from tests.harness.polling import wait_until

VARIABLES_META_KEY = "artific/tool_variables"
TOKEN_HEADER = {
    "headers": {"Authorization": "Bearer {@customer_token}"},
    "call_variables": build_object_schema("customer_token", customer_token=SECRET),
}


def create_record(api, collection, **body):
    return assert_created(api.post(f"/{collection}", json=body))


def register_mcp_server(api, url, name="crm", **fields):
    """Register the MCP server at `url`; return its record once it is no longer pending."""
    create_record(api, "mcp_servers", name=name, url=url, **fields)
    return wait_for_mcp_server(api, name)


def wait_for_mcp_server(api, name="crm"):
    def get_checked_record():
        record = api.get(f"/mcp_servers/{name}").json()
        return record["status"] != "pending" and record

    return wait_until(get_checked_record, interval=0.02)


def call_upstream_tool(api, tool="mcp__crm__work", arguments=None, **variables):
    return call_over_rest(api, tool, arguments, variables)


def post_mcp_request(api, method, params=None, *, revision=MODERN, toolset="all", headers=None):
    """Send one request to `toolset`, as a client of protocol `revision` does."""
    params, routing_headers = dict(params or {}), {"mcp-protocol-version": revision}
    if revision == MODERN:
        params["_meta"] = params.get("_meta", {}) | {
            "io.modelcontextprotocol/protocolVersion": revision,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        routing_headers |= {"mcp-method": method, "mcp-name": params.get("name", "")}
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return api.post(
        f"/toolsets/{toolset}/mcp", json=message, headers=routing_headers | (headers or {})
    )


def list_toolset_tools(api, **options):
    return {
        tool["name"]: tool
        for tool in post_mcp_request(api, "tools/list", **options).json()["result"]["tools"]
    }


def call_toolset_tool(api, name, arguments=None, variables=None, **options):
    params = {"name": name, "arguments": arguments, "_meta": {VARIABLES_META_KEY: variables}}
    return post_mcp_request(api, "tools/call", params, **options).json()
