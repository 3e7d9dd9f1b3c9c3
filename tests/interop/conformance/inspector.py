"""The MCP Inspector's command line against a toolset with a connector and upstream tools."""

import json

from tests.harness.api import VALUES
from tests.harness.mcp_calls import VARIABLES_META_KEY
from tests.interop.node import run_node

_INSPECTOR = ("@modelcontextprotocol/inspector", "2.19.0", "clients/launcher/build/index.js")
_VALUES = json.dumps(VALUES)
_CALL = ["--method", "tools/call", "--tool-name"]
_ORDERS = [*_CALL, "api__orders", "--tool-arg", "status=open"]
# Each step's arguments, and the substrings that its output must contain.
_STEPS = {
    "list the tools": (["--method", "tools/list"], ["api__orders", "test_simple_text"]),
    "call a connector": (
        [*_ORDERS, "--tool-metadata", f"{VARIABLES_META_KEY}={_VALUES}"],
        ["/v1/accounts/A-10442/orders?status=open", "Bearer [secret]"],
    ),
    "call it without values": (_ORDERS, ["api__orders requires account_id."]),
    "call an upstream tool": ([*_CALL, "test_multiple_content_types"], ["image/gif", "A note."]),
}


def run_inspector(url, key, era, directory):
    """Yield each step's name, summary and failures."""
    common = ["--cli", url, "--transport", "http", "--protocol-era", era]
    common += ["--header", f"Authorization: Bearer {key}"]
    for step, (arguments, expected) in _STEPS.items():
        process = run_node(*_INSPECTOR, common + arguments, directory)
        output = process.stdout + process.stderr
        missing = [f"no {text!r} in {output}" for text in expected if text not in output]
        yield step, f"{len(expected) - len(missing)} passed", missing
