"""Declaring models and agents, and a turn that names an agent."""

import pytest

from tests.system.turns.common import (
    ORDERS,
    ORDERS_CALL,
    VALUES,
    create_record,
    declare_stock,
    post_turn,
)

INSTRUCTIONS = "Help {{ name }} in {{language}}. Never {@customer_token}."


@pytest.fixture
def agent_model(api, orders, start_model):
    model = start_model(ORDERS_CALL, "Done.")
    fields = {"instructions": INSTRUCTIONS, "variables": {"language": "Dutch"}, "tools": [ORDERS]}
    create_record(api, "agents", name="helper", model=model.name, **fields)
    return model


def post_agent_turn(api, variables, **extra_fields):
    agent = {"name": "helper", "variables": variables}
    body = {"agent": agent, "input": "Hello", "tool_variables": VALUES}
    return api.post("/responses", json=body | extra_fields)


def test_an_agent_supplies_model_instructions_and_tools(api, orders, agent_model):
    response = post_agent_turn(api, {"name": "{{language}}"}, instructions="Be curt.").json()
    assert (response["model"], len(orders.requests)) == (agent_model.name, 1)
    assert agent_model.requests[0]["messages"][0] == {
        "role": "system",
        "content": "Help {{language}} in Dutch. Never {@customer_token}.\n\nBe curt.",
    }


def test_an_agent_works_on_messages_too(anthropic_client, orders, agent_model):
    extra = {"agent": {"name": "helper", "variables": {"name": "An"}}, "tool_variables": VALUES}
    question = [{"role": "user", "content": "Hello"}]
    message = anthropic_client.messages.create(
        model="", max_tokens=99, messages=question, extra_body=extra
    )
    assert (message.content[-1].text, len(orders.requests)) == ("Done.", 1)


@pytest.mark.parametrize(
    ("variables", "extra_fields", "param", "expected_message"),
    [
        ({}, {}, "agent.variables.name", "need name"),
        (
            {"name": "An", "customer_token": "t"},
            {},
            "agent.variables.customer_token",
            "tool_variables",
        ),
        (
            {"name": "An"},
            {"tool_variables": {}},
            "tool_variables.account_id",
            "api__orders requires",
        ),
        ({}, {"agent": {"name": "absent"}}, "agent.name", "no such agent"),
    ],
)
def test_invalid_agent_request_is_rejected(
    api, agent_model, variables, extra_fields, param, expected_message
):
    error = post_agent_turn(api, variables, **extra_fields).json()["error"]
    assert (error["param"], expected_message in error["message"], agent_model.requests) == (
        param,
        True,
        [],
    )


def test_agent_lists_required_tool_variables(api, orders, agent_model):
    declare_stock(api, orders)
    create_record(api, "toolsets", name="shop", tools=["api__stock"])
    tools = ["agent__helper", {"type": "toolset", "name": "shop"}]
    outer = create_record(api, "agents", name="outer", model=agent_model.name, tools=tools)

    assert api.get("/agents/helper").json()["required_tool_variables"] == sorted(VALUES)
    required = api.get(f"/agents/{outer['id']}").json()["required_tool_variables"]
    assert required == sorted([*VALUES, "region"])


def test_composite_tool_lists_variables_of_its_dependencies(api, agent_model):
    create_record(api, "aliases", name="ask", tool="agent__helper", arguments={"input": "Hello"})
    create_record(api, "scripts", name="maybe", tools=["alias__ask"], source="1")

    tools_by_name = {tool["name"]: tool for tool in api.get("/tools").json()["data"]}
    for name, required in ("agent__helper", VALUES), ("alias__ask", VALUES), ("script__maybe", {}):
        assert tools_by_name[name]["call_variables"]["properties"].keys() == VALUES.keys()
        assert sorted(tools_by_name[name]["required_tool_variables"]) == sorted(required)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"model": "absent"}, "model"),
        ({"tools": ["api__absent"]}, "tools"),
        ({"tools": [{"type": "toolset", "name": "absent"}]}, "tools"),
        ({"variables": {"customer_token": "t"}}, "variables.customer_token"),
    ],
)
def test_invalid_agent_is_not_registered(api, agent_model, fields, field):
    response = api.post("/agents", json={"name": "other", "model": agent_model.name} | fields)
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, field)


def test_only_admin_edits_deployment_models_and_api_keys_are_write_only(
    api, admin, start_model, start_upstream
):
    model = start_model("Hi.", api_key="sk-first-0001", model="their/name:1b")
    path = f"/models/{model.name}"

    assert api.post("/models", json=model.declaration).status_code == 409
    assert api.patch(path, json={"description": "Mine"}).status_code == 404
    assert admin.get(path).json()["api_key"] == {"has_value": True}
    assert admin.patch(path, json={"base_url": start_upstream().url}).status_code == 422
    assert post_turn(api, model).status_code == 200
    assert model.requests[0]["model"] == "their/name:1b"
    assert model.server.requests[0].headers["Authorization"] == "Bearer sk-first-0001"
    assert api.key not in model.received_text


@pytest.mark.parametrize("id_field", ["name", "id"])
def test_a_toolset_that_an_agent_offers_cannot_be_deleted_or_renamed(api, start_model, id_field):
    reference = {"type": "toolset", "name": create_record(api, "toolsets", name="shop")[id_field]}
    create_record(api, "agents", name="clerk", model=start_model("Hi.").name, tools=[reference])
    for response in api.delete("/toolsets/shop"), api.patch("/toolsets/shop", json={"name": "x"}):
        assert (response.status_code, response.json()["detail"]) == (
            409,
            "shop is used by agents/clerk.",
        )
