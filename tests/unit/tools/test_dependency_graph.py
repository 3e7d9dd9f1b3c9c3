"""The dependency traversal and the rules built on it, over an in-memory registry."""

import random
from types import SimpleNamespace

import pytest

from sidelane_core.errors import ServiceError
from sidelane_runtime.records import Record
from sidelane_scheduler.workflows.retries import can_retry
from sidelane_tools.catalog import Catalog
from sidelane_tools.composite_tools import exposes_arguments
from sidelane_tools.dependency_graph import traverse_dependencies
from sidelane_tools.kinds import TOOL_KINDS
from sidelane_tools.tool_selection import iter_variable_requirements
from sidelane_tools.visibility import build_visibility_filter
from sidelane_validation.agent import Agent
from sidelane_validation.composite.alias import Alias
from sidelane_validation.composite.script import Script
from sidelane_validation.composite.workflow import Workflow
from sidelane_validation.connector import ApiConnector
from sidelane_validation.form_tools import FormToolList
from sidelane_validation.toolset import Toolset

ORG = "acme"


class InMemoryRegistry:
    def __init__(self, specs):
        self.records = {(type(spec), spec.name): Record.from_spec(ORG, spec) for spec in specs}

    def get_record(self, model, org, name):
        return self.records.get((model, name))

    get_by_name = get_record

    def list_records(self, model, org):
        return [record for record in self.records.values() if record.model is model]


def make_catalog(*specs):
    return Catalog(InMemoryRegistry(specs), TOOL_KINDS)


def make_connector(name, method="GET"):
    variable_name = f"{name}_id"
    return ApiConnector(
        name=name,
        description=name,
        http_url=f"https://example.test/{{@{variable_name}}}",
        request={"method": method},
        call_variables={
            "properties": {variable_name: {"type": "string"}},
            "required": [variable_name],
        },
    )


def make_script(name, *tool_names):
    return Script(name=name, source="1", tools=list(tool_names))


def make_agent(name, *references):
    return Agent(name=name, model="model", tools=list(references))


def list_paths(catalog, root_name, policy=None, **options):
    snapshot = catalog.get_snapshot(ORG)
    nodes = traverse_dependencies(snapshot, [root_name], lambda *_: True, policy, **options)
    return [node.path for node in nodes]


@pytest.mark.parametrize("seed", range(20))
def test_traversal_yields_each_reachable_tool_once(seed):
    generator = random.Random(seed)
    names = [f"agent__{index}" for index in range(12)]
    edges = {name: generator.sample(names, generator.randrange(3)) for name in names}
    catalog = make_catalog(*(make_agent(str(i), *edges[name]) for i, name in enumerate(names)))
    expected = {names[0]}
    for _ in names:
        expected = expected.union(*(edges[name] for name in expected))

    assert sorted(path[-1] for path in list_paths(catalog, names[0])) == sorted(expected)


def test_max_depth_reports_the_longer_path_to_a_shared_dependency():
    catalog = make_catalog(
        make_script("a", "script__b", "script__c"),
        make_script("b", "script__c"),
        make_script("c", "script__missing"),
    )

    paths = list_paths(catalog, "script__a", max_depth=3)

    assert ("script__a", "script__b", "script__c") in paths
    assert ("script__a", "script__c", "script__missing") in paths
    assert max(map(len, paths)) == 3


def test_policy_filters_the_toolset_of_an_agent_but_not_the_tools_of_a_script():
    catalog = make_catalog(
        make_connector("orders"),
        make_script("report", "api__orders"),
        Toolset(name="all", tools=["api__*", "script__*"]),
        make_agent("support", {"type": "toolset", "name": "all"}),
    )

    paths = list_paths(catalog, "agent__support", lambda name: name != "api__orders")

    assert paths[-1] == ("agent__support", "script__report", "api__orders")


def test_variables_behind_a_script_are_optional():
    catalog = make_catalog(
        make_connector("orders"),
        make_connector("refunds"),
        make_script("report", "api__orders", "api__refunds"),
        Alias(name="orders", tool="api__orders"),
        make_agent("support", "script__report", "alias__orders"),
    )
    agent = catalog.get_snapshot(ORG).get_tool("agent__support")

    requirements = list(iter_variable_requirements(catalog, ORG, [agent], lambda _: True))

    assert {requirement.name for requirement in requirements} == {"orders_id", "refunds_id"}
    assert {requirement.name for requirement in requirements if requirement.required} == {
        "orders_id"
    }


@pytest.mark.parametrize(
    ("tool_name", "expected"),
    [("script__safe", False), ("alias__indirect", True), ("workflow__stored", True)],
)
def test_exposes_arguments(tool_name, expected):
    catalog = make_catalog(
        make_connector("orders"),
        make_agent("support"),
        make_script("safe", "api__orders", "mcp__removed__tool"),
        make_script("ask", "agent__support"),
        Alias(name="indirect", tool="script__ask"),
        Workflow(name="stored", steps=[{"id": "first", "tool": "api__orders"}]),
    )

    assert exposes_arguments(catalog.get_snapshot(ORG), tool_name) is expected


@pytest.mark.parametrize("first_name", ["script__ask", "workflow__leak"])
async def test_a_stored_cycle_does_not_hide_a_model_from_the_variable_check(first_name):
    snapshot = make_catalog(
        make_agent("support"),
        make_script("ask", "workflow__leak", "agent__support"),
        Workflow(
            name="leak",
            call_variables={"properties": {"account": {"type": "string"}}},
            steps=[{"id": "first", "tool": "script__ask", "arguments": {"text": "{@account}"}}],
        ),
    ).get_snapshot(ORG)
    snapshot.get_tool(first_name)

    with pytest.raises(ServiceError, match="call_variables"):
        await snapshot.get_tool("workflow__leak").forward({}, None)


@pytest.mark.parametrize(
    ("tool_name", "expected"),
    [("api__read", True), ("api__write", False), ("forms__get", True), ("forms__launch", False)],
)
def test_a_composite_step_is_retried_only_if_all_dependencies_are_idempotent(tool_name, expected):
    form_tools = {
        name: {"description": "", "inputSchema": {}, "annotations": {"readOnlyHint": name == "get"}}
        for name in ("get", "launch")
    }
    catalog = make_catalog(
        make_connector("read"),
        make_connector("write", "POST"),
        FormToolList.model_construct(name="forms", tools=form_tools, take_variables=[]),
        make_agent("support", tool_name, "script__outer"),
        make_script("outer", "agent__support"),
    )

    assert can_retry(catalog, ORG, "script__outer", "outcome_unknown") is expected
    assert can_retry(catalog, ORG, tool_name, "outcome_unknown") is expected
    assert can_retry(catalog, ORG, tool_name, "http_500")


async def test_visibility_filter_of_a_kind_runs_only_for_its_own_tools(monkeypatch):
    fetch_count = 0

    async def fetch_visible_names(bus, caller):
        nonlocal fetch_count
        fetch_count += 1
        return {"custom__visible"}

    kind = SimpleNamespace(prefix="custom", fetch_visible_names=fetch_visible_names)
    monkeypatch.setattr("sidelane_tools.visibility.TOOL_KINDS", [kind])
    caller = SimpleNamespace(can_call_tool=lambda name: name != "api__denied")
    names = ["api__allowed", "api__denied", "custom__visible", "custom__hidden"]

    await build_visibility_filter(None, caller, names[:2])
    is_visible = await build_visibility_filter(None, caller, names)

    assert list(filter(is_visible, names)) == ["api__allowed", "custom__visible"]
    assert fetch_count == 1
