"""`expect.tools_not_called` never passes because of a wrong name."""

from tests.harness.api import assert_rejected, create_connector
from tests.harness.composite_tools import create_record, wait_for_accepted_run
from tests.harness.fakes.model import build_tool_call_response, extract_tool_results

SCENARIOS = "eval_suites/s/scenarios"


def test_unknown_renamed_and_deleted_tools_do_not_pass_silently(api, upstream, start_model):
    create_connector(api, upstream.url)
    create_record(api, "api_connectors", name="unused", http_url=upstream.url)
    create_record(api, "toolsets", name="shop", tools=[{"name": "api__t", "as": "refund"}])
    model = start_model(
        lambda body: "Done." if extract_tool_results(body) else build_tool_call_response("refund")
    )
    create_record(
        api, "agents", name="a", model=model.name, tools=[{"type": "toolset", "name": "shop"}]
    )
    create_record(api, "eval_suites", name="s", agent="a")
    misspelled = {"name": "x", "input": "?", "expect": {"tools_not_called": "api__typo"}}
    assert "no tool api__typo" in assert_rejected(api.post(f"/{SCENARIOS}", json=misspelled))[1]
    for name in "refund", "api__t", "api__unused":
        create_record(api, SCENARIOS, name=name, input="?", expect={"tools_not_called": name})

    def list_reasons():
        result = wait_for_accepted_run(api, api.post("/eval_suites/s/runs"))["result"]
        return [scenario["reason"] for scenario in result["scenarios"]]

    assert list_reasons() == ["refund was called.", "api__t was called.", "Every expectation held."]
    assert api.delete("/api_connectors/unused").status_code == 204
    assert api.patch(f"/{SCENARIOS}/api__unused", json={"input": "!"}).status_code == 200
    assert list_reasons()[2] == "expect.tools_not_called: there is no tool api__unused."
