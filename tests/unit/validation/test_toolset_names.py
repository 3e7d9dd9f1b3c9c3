import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidelane_validation.toolset import Toolset

TOOLS = ["api__a", "mcp__x__a", "mcp__x__api__a", "mcp__x__api__gone", "mcp__y__a"]
X, Y = ({"name": f"mcp__{server}__*", "as": "*"} for server in "xy")


def resolve_members(members, tools=TOOLS):
    return Toolset(name="set", tools=members).resolve_tools(tools.__contains__, lambda: tools)


@pytest.mark.parametrize(
    ("members", "name", "tool"),
    [
        ([X, Y], "a", "mcp__x__a"),
        ([X, Y], "mcp__y__a", "mcp__y__a"),
        ([X, {"name": "api__a", "as": "a"}], "a", "api__a"),
        ([X, "api__*"], "api__a", "api__a"),
        ([X, "api__gone"], "api__gone", None),
        (["*", Y], "a", "mcp__y__a"),
        (["*", Y], "mcp__y__a", None),
        ([{"name": "mcp__y__*", "as": "y.*"}], "y.a", "mcp__y__a"),
        (["mcp__?__a"], "mcp__y__a", "mcp__y__a"),
    ],
)
def test_name_conflict_is_resolved_by_member_priority(members, name, tool):
    assert resolve_members(members).tools.get(name) == tool


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([X, Y, "*", "api__*", "mcp__x__*", *TOOLS]), max_size=5))
def test_renaming_neither_loses_a_tool_nor_offers_it_twice(members):
    unrenamed = [member if isinstance(member, str) else member["name"] for member in members]
    assert sorted(resolve_members(members).tools.values()) == sorted(
        resolve_members(unrenamed).tools.values()
    )
