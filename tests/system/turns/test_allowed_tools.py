"""`tool_choice` of type `allowed_tools`."""

from tests.system.turns.common import (
    ORDERS,
    ORDERS_CALL,
    get_mcp_calls,
    parametrize_provider,
    post_turn,
)

WEATHER = {"type": "function", "name": "weather"}


def build_choice(name):
    return {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": name}]}


@parametrize_provider
def test_only_an_allowed_tool_runs(api, orders, start_model, provider):
    for name, expected_status in (("weather", "failed"), ("api__orders", "completed")):
        model = start_model(ORDERS_CALL, "Done.", provider=provider)
        response = post_turn(api, model, ORDERS, WEATHER, tool_choice=build_choice(name))
        assert [call["status"] for call in get_mcp_calls(response)] == [expected_status]
        assert response.json()["tool_choice"] == build_choice(name)
    assert len(orders.requests) == 1


def test_tool_that_turn_does_not_offer_is_rejected(api, start_model):
    response = post_turn(api, start_model("Hi."), WEATHER, tool_choice=build_choice("absent"))
    assert (response.status_code, response.json()["error"]["param"]) == (400, "tool_choice")
