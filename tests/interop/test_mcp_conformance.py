"""The official MCP conformance suite and the Inspector, against a toolset."""

import contextlib
import functools

import pytest

from sidelane_cli.local.ports import LOOPBACK
from tests.harness import Upstream
from tests.harness.api import build_orders_connector
from tests.harness.mcp_calls import register_mcp_server
from tests.harness.mcp_sdk import MODERN
from tests.interop.conformance import suite
from tests.interop.conformance.inspector import run_inspector
from tests.interop.conformance.scenarios import (
    EXCLUDED_SCENARIOS,
    SCENARIOS,
    SKIPPED_SCENARIOS,
)
from tests.interop.conformance.server import TASK_TOOLS, ConformanceServer

pytestmark = pytest.mark.timeout(900)

CASES = [(revision, name) for revision, names in SCENARIOS.items() for name in names]


@pytest.fixture(scope="module")
def toolset(start_module_up):
    """The URL of a toolset that proxies the suite's upstream server, and a key for it."""
    sidelane = start_module_up(env={"SIDELANE_EGRESS_ALLOW": f"{LOOPBACK}/32"})
    with contextlib.closing(Upstream()) as upstream:
        register_mcp_server(sidelane.api, ConformanceServer(upstream).url, name="suite")
        sidelane.post_record("/api_connectors", build_orders_connector(upstream.url))
        declaration = {
            "name": "all",
            "tools": [{"name": "mcp__suite__*", "as": "*"}, "api__*"],
            "servers": ["suite"],
            "task_tools": [f"mcp__suite__{name}" for name in TASK_TOOLS],
        }
        record = sidelane.post_record("/toolsets", declaration)
        yield sidelane.url + record["mcp_path"], sidelane.key


@pytest.fixture(scope="module")
def get_checks(toolset, tmp_path_factory):
    """Return a function that gives a scenario's checks. One process runs a whole revision."""
    with suite.start_authenticating_proxy(*toolset) as url:

        @functools.cache
        def run_revision(revision):
            return suite.run_suite(url, revision, tmp_path_factory.mktemp("reports"))

        def get_scenario_checks(revision, scenario):
            return run_revision(revision).get(scenario) or suite.run_scenario(
                url, revision, scenario, tmp_path_factory.mktemp("reports")
            )

        yield get_scenario_checks


def test_every_scenario_is_tested_or_excluded(tmp_path):
    tags_by_scenario = suite.list_server_scenarios(tmp_path)
    assert EXCLUDED_SCENARIOS.keys() <= tags_by_scenario.keys()
    assert set(CASES) == {
        (revision, name)
        for name, tags in tags_by_scenario.items()
        for revision in SCENARIOS
        if revision in tags or (revision == MODERN and tags == ["extension"])
        if name not in EXCLUDED_SCENARIOS
    }


@pytest.mark.timing  # The suite has its own timeouts, such as 1.5 s for a list change.
@pytest.mark.parametrize(("revision", "scenario"), CASES)
def test_scenario_passes(get_checks, revision, scenario):
    checks = get_checks(revision, scenario)
    # The suite adds `wire-schema-valid` even to a scenario that it skips.
    statuses = {check["status"] for check in checks if check["id"] != "wire-schema-valid"}
    if scenario in SKIPPED_SCENARIOS:
        assert statuses == {"SKIPPED"}
        pytest.skip(SKIPPED_SCENARIOS[scenario])
    errors = {
        check["id"]: check.get("errorMessage") or check["description"]
        for check in checks
        if check["status"] not in ("SUCCESS", "INFO")
    }
    assert errors == {}
    assert "SUCCESS" in statuses, checks


@pytest.mark.parametrize("era", ["modern", "legacy"])
def test_inspector_lists_and_calls_tools(toolset, era, tmp_path):
    errors_by_step = {step: errors for step, _, errors in run_inspector(*toolset, era, tmp_path)}
    assert errors_by_step
    assert {step: errors for step, errors in errors_by_step.items() if errors} == {}
