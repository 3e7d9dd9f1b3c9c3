"""A scheduled turn is rejected when it is saved if each of its runs would fail."""

import pytest

from tests.harness.api import VALUES, assert_created, assert_rejected, build_orders_connector
from tests.harness.composite_tools import create_record


@pytest.mark.parametrize("target", [{"agent": {"name": "a"}}, {"model": "a"}])
def test_turn_needs_a_message_and_the_variables_of_its_agent(api, upstream, start_model, target):
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    create_record(api, "agents", name="a", model=start_model("Done.").name, tools=["api__orders"])

    def post_schedule(**fields):
        return api.post("/schedules", json={"cron": "0 0 1 1 *", "request": target | fields})

    for fields in {}, {"input": " "}:
        assert assert_rejected(post_schedule(tool_variables=VALUES, **fields))[0] == "request.input"
    field, message = assert_rejected(post_schedule(input="Go."))
    assert field.startswith("request.tool_variables") and "api__orders requires" in message
    schedule = assert_created(post_schedule(input="Go.", tool_variables=VALUES))
    api.delete(f"/schedules/{schedule['id']}").raise_for_status()
