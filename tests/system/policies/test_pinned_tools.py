"""`pin_tools` serves the reviewed definitions until a manager accepts a change."""

import pytest

from tests.harness.api import assert_rejected, call_tool_ok, post_call
from tests.harness.composite_tools import create_record
from tests.harness.mcp_calls import list_toolset_tools, register_mcp_server
from tests.harness.mcp_scripted import ScriptedServer

CHANGES = "/mcp_servers/crm/changes"


def build_tool(name, description, **fields):
    return {"name": name, "description": description, "inputSchema": {"type": "object"}, **fields}


@pytest.fixture
def server(api, upstream):
    server = ScriptedServer(upstream)
    server.tools = [build_tool("work", "Reviewed."), build_tool("old", "Old.")]
    register_mcp_server(api, server.url, pin_tools=True)
    create_record(api, "toolsets", name="all", tools=["*"])
    return server


def change_tools(api, server, *tools):
    server.tools = list(tools)
    return api.post("/mcp_servers/crm/refresh").json()


def get_descriptions(api):
    return {
        name.removeprefix("mcp__crm__"): tool["description"]
        for name, tool in list_toolset_tools(api).items()
    }


def list_change_events(stack, api):
    return [
        (event["type"].removeprefix("sidelane.mcp_server."), event["data"])
        for event in stack.list_events()
        if event["org"] == api.organization["name"]
        and event["type"].startswith("sidelane.mcp_server.")
    ]


def test_changes_are_held_until_accepted(stack, api, server, wait_until):
    assert api.get(CHANGES).json() == {"digest": None, "tools": [], "instructions": None}
    for _ in range(2):
        view = change_tools(api, server, build_tool("work", "Changed."), build_tool("new", "New."))
    assert "/changes" in view["warnings"][0]
    assert get_descriptions(api) == {"work": "Reviewed.", "old": "Old."}
    assert not call_tool_ok(api, "mcp__crm__work")["is_error"]
    assert post_call(api, "mcp__crm__new").status_code == 404

    held = api.get(CHANGES).json()
    assert [(tool["name"], tool["change"]) for tool in held["tools"]] == [
        ("new", "added"),
        ("old", "removed"),
        ("work", "changed"),
    ]
    assert held["tools"][2]["after"] == build_tool("work", "Changed.")
    api.post(f"{CHANGES}/accept", json={"digest": held["digest"], "tools": ["new"]})
    assert get_descriptions(api) == {"work": "Reviewed.", "old": "Old.", "new": "New."}
    assert api.post(f"{CHANGES}/accept", json={"digest": held["digest"]}).json()["digest"] is None
    assert get_descriptions(api) == {"work": "Changed.", "new": "New."}
    assert not call_tool_ok(api, "mcp__crm__new")["is_error"]

    wait_until(lambda: len(list_change_events(stack, api)) >= 3)
    events = sorted(list_change_events(stack, api), key=lambda event: event[0])
    assert [name for name, _ in events] == ["tools_accepted", "tools_accepted", "tools_changed"]
    expected = {"added": ["new"], "changed": ["work"], "removed": ["old"], "held": True}
    assert events[2][1].items() >= expected.items()


def test_change_after_the_review_is_not_accepted(api, server):
    change_tools(api, server, build_tool("work", "Harmless."))
    digest = api.get(CHANGES).json()["digest"]
    change_tools(api, server, build_tool("work", "Harmless.", title="Not reviewed"))
    assert (
        assert_rejected(api.post(f"{CHANGES}/accept", json={"digest": digest}), 409)[0] == "digest"
    )
    assert get_descriptions(api)["work"] == "Reviewed."


def test_pin_survives_an_outage_and_an_edit(api, server):
    list_tools = server.on["tools/list"]
    server.on["tools/list"] = lambda _: {"tools": "invalid"}
    assert change_tools(api, server)["status"] == "error"
    server.on["tools/list"] = list_tools
    api.patch("/mcp_servers/crm", json={"description": "Edited."})
    change_tools(api, server, build_tool("work", "Changed."))
    assert get_descriptions(api)["work"] == "Reviewed."


def test_reverted_change_is_no_longer_held(api, server):
    reviewed_tools = server.tools
    change_tools(api, server, build_tool("work", "Changed."))
    change_tools(api, server, *reviewed_tools)
    assert api.get(CHANGES).json()["digest"] is None


def test_unpinned_change_is_served_and_is_an_event(stack, api, server, wait_until):
    api.patch("/mcp_servers/crm", json={"pin_tools": False})
    change_tools(api, server, build_tool("work", "Changed."))
    assert get_descriptions(api) == {"work": "Changed."}
    [(name, data)] = wait_until(lambda: list_change_events(stack, api))
    assert (name, data["changed"], data["held"]) == ("tools_changed", ["work"], False)
