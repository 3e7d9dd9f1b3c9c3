"""The read-only, destructive and idempotent annotations."""

import pytest

from tests.harness.api import assert_rejected, create_connector
from tests.harness.composite_tools import create_record

HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint")


@pytest.mark.parametrize(
    ("method", "declared", "expected"),
    [
        ("GET", {}, (True, False, True)),
        ("POST", {}, (False, None, False)),
        ("PATCH", {}, (False, True, False)),
        ("DELETE", {}, (False, True, True)),
        ("POST", {"read_only": True}, (True, False, True)),
        ("POST", {"destructive": False, "idempotent": True}, (False, False, True)),
        ("GET", {"destructive": True}, (False, True, False)),
    ],
)
def test_annotations_follow_the_method_unless_declared(api, upstream, method, declared, expected):
    create_connector(api, upstream.url, request={"method": method}, **declared)
    create_record(api, "aliases", name="t", tool="api__t")
    create_record(api, "toolsets", name="t", tools=["api__t", "alias__t"])
    response = api.post("/toolsets/t/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    tools = [*response.json()["result"]["tools"], api.get("/tools/api__t").json()]
    assert [tuple(map(tool["annotations"].get, HINTS)) for tool in tools] == [expected] * 3


def test_contradictory_annotations_are_rejected(api, upstream):
    body = {"name": "t", "http_url": upstream.url, "read_only": True, "destructive": True}
    assert assert_rejected(api.post("/api_connectors", json=body))[0] == "destructive"
