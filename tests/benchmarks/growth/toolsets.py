"""Scenarios of toolsets: members, search, code mode, resources, prompts and tasks."""

import time

from sidelane_protocols.mcp.tasks import TASKS_CAPABILITIES
from tests.benchmarks.growth.calls import assert_length
from tests.benchmarks.growth.declarations import build_connectors
from tests.benchmarks.growth.organization import (
    CALL_VARIABLES,
    CLI,
    HEADERS,
    MCP,
    PYTHON,
    REST,
)
from tests.harness.mcp_calls import register_mcp_server


def prepare_members(org, tool_count):
    connectors = build_connectors(org, tool_count)
    org.apply_entries("api_connectors", connectors)
    members = [{"name": f"api__{each['name']}", "as": each["name"]} for each in connectors]
    org.post_json("/toolsets", name="named", tools=members)
    org.post_json("/toolsets", name="routed", tools=members, router=True)

    def edit_and_call():
        body = {"description": str(time.time())}
        org.api.patch(f"/api_connectors/{members[0]['as']}", json=body).raise_for_status()
        assert not org.call_over_mcp(members[-1]["as"], toolset="named")["isError"]

    def search_tools():
        arguments = {"query": "refund the invoice of a customer"}
        result = org.call_over_mcp("core__search_tools", arguments, toolset="routed")
        assert_length(result["structuredContent"]["tools"], 8)

    return {
        f"{MCP}, list": lambda: assert_length(
            org.send_mcp_request("tools/list", "named")["tools"], tool_count
        ),
        f"{MCP}, edit and call": edit_and_call,
        f"{MCP}, search": search_tools,
        f"{REST}, read": lambda: org.get_json("/toolsets/named"),
        f"{PYTHON}, list": lambda: list(org.client.tools.list()),
        f"{CLI}, list": lambda: org.run_cli("get", "tools"),
    }


def prepare_code_calls(org, call_count):
    return _prepare_code(org, call_count, row_count=2)


def prepare_code_result(org, row_count):
    return _prepare_code(org, 1, row_count)


def prepare_mcp_content(org, row_count):
    url = f"{org.stack.upstream_url}/mcp/{row_count}"
    register_mcp_server(org.api, url, headers=HEADERS, call_variables=CALL_VARIABLES)
    org.post_json("/toolsets", name="crm", tools=["*"], servers=["crm"], task_tools=["*"])

    def request_items(method, field, expected_length, **params):
        return lambda: assert_length(
            org.send_mcp_request(method, "crm", **params)[field], expected_length
        )

    def run_task():
        options = {"toolset": "crm", "capabilities": TASKS_CAPABILITIES}
        task = org.call_over_mcp("mcp__crm__rows", **options)
        while task["status"] == "working" or "result" not in task:
            assert task["status"] in ("working", "completed"), task
            time.sleep(0.02)
            task = org.send_mcp_request("tasks/get", taskId=task["taskId"], **options)
        assert_length(task["result"]["structuredContent"]["rows"], row_count)

    return {
        f"{MCP}, tool": lambda: org.call_tool(MCP, "mcp__crm__rows"),
        f"{MCP}, task": run_task,
        f"{MCP}, resource": request_items("resources/read", "contents", 1, uri="rows://all"),
        f"{MCP}, resource list": request_items("resources/list", "resources", row_count),
        f"{MCP}, prompt": request_items("prompts/get", "messages", row_count, name="rows"),
    }


def _prepare_code(org, call_count, row_count):
    tool = org.create_connector(f"/rows/{row_count}")
    org.post_json("/toolsets", name="code", tools=[tool], code_mode=True)
    code = f"""
count = 0
for _ in range({call_count}):
    count += len((await call_tool("{tool}"))["rows"])
count
"""

    def run_code():
        result = org.call_over_mcp("core__run_code", {"code": code}, toolset="code")
        assert result["content"][0]["text"] == str(call_count * row_count), result

    return {MCP: run_code}
