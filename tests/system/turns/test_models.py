"""An organisation's own models, fallbacks, and the list of models."""

import pytest

from tests.harness.api import assert_rejected, create_key_client
from tests.harness.fakes.model import FakeModel
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.system.turns.common import (
    ORDERS,
    ORDERS_CALL,
    create_record,
    parametrize_stream,
    post_turn,
)

OVERLOADED = ScriptedResponse("Busy", status=529)


@pytest.fixture
def own_model(api):
    model = FakeModel("Hi.")
    create_record(api, "models", **model.declaration)
    yield model
    model.server.close()


def test_own_model_is_private_and_gets_only_its_own_key(api, admin, own_model, start_model, leaks):
    shared_model = start_model("Hi.", api_key=f"sk-{leaks.create_canary('shared')}")
    own_key, path = f"sk-{leaks.create_canary('own')}", f"/models/{own_model.name}"
    api.patch(path, json={"api_key": own_key}).raise_for_status()

    post_turn(api, own_model).raise_for_status()

    assert own_model.server.requests[0].headers["Authorization"] == f"Bearer {own_key}"
    assert (post_turn(admin, own_model).status_code, admin.get(path).status_code) == (400, 404)
    shared_view = admin.get(f"/models/{shared_model.name}").json()
    assert api.get(f"/models/{shared_view['id']}").status_code == 404
    summary = api.get(f"/models/{shared_model.name}").raise_for_status().json()
    assert summary.keys().isdisjoint(("provider", "base_url", "api_key"))
    for reference in (shared_view["id"], shared_view["name"]):
        assert api.patch(f"/models/{reference}", json={"description": "a"}).status_code == 404
        assert api.patch(path, json={"name": reference}).status_code == 409
    copy = shared_model.declaration | {"name": "copy", "api_key": shared_view["api_key"]}
    assert assert_rejected(api.post("/models", json=copy))[0] == "api_key"
    leaks.assert_no_leaks(also={"list": api.get("/models").text})


def test_later_deployment_model_takes_precedence(api, own_model, start_model):
    create_record(api, "agents", name="clerk", model=own_model.name)
    assert "agents/clerk" in assert_rejected(api.delete(f"/models/{own_model.name}"), 409)[1]
    shared_model = start_model("Hi.", name=own_model.name)

    post_turn(api, own_model).raise_for_status()

    assert (len(own_model.requests), len(shared_model.requests)) == (0, 1)
    assert api.get(f"/models/{own_model.name}").json()["warnings"]
    api.patch(f"/models/{own_model.name}", json={"name": "renamed"}).raise_for_status()


def test_own_model_is_subject_to_address_policy(start_stack, start_upstream):
    stack = start_stack(["gateway", "turns"], {"SIDELANE_EGRESS_ALLOW": ""})
    key = create_record(stack.create_client(), "organizations", name="tenant")["key"]
    client, upstream = stack.create_client(key), start_upstream()
    create_record(client, "models", name="own", provider="openai-chat", base_url=upstream.url)
    response = client.post("/responses", json={"model": "own", "input": "Hello"})
    assert (response.status_code, upstream.requests) == (502, [])
    assert "SIDELANE_EGRESS_ALLOW" in response.text


def test_list_has_openai_shape_and_only_what_key_may_use(
    stack, api, admin, openai_client, own_model, start_model
):
    allowed_model, other_model = start_model("Hi."), start_model("Hi.")
    create_record(api, "agents", name="clerk", model=allowed_model.name)
    create_record(api, "agents", name="other", model=other_model.name)
    policy = {"models": [allowed_model.name, own_model.name]}
    client = create_key_client(stack, api, scopes=["call"], policy=policy)

    page = openai_client.with_options(api_key=client.key).models.list()

    assert {model.id for model in page} == {allowed_model.name, own_model.name, "clerk"}
    assert page.object == "list"
    assert all(model.object == "model" and model.created and model.owned_by for model in page)
    assert "base_url" not in page.to_json()
    manager_views = api.get("/models").json()["data"]
    assert [view["name"] for view in manager_views if "base_url" in view] == [own_model.name]
    assert other_model.name in [view["id"] for view in manager_views]
    for view in admin.get("/models").json()["data"]:
        assert view["id"].startswith("mdl_") and view["provider"] and view["object"] == "model"


def test_retrieve_returns_list_entry_of_what_key_may_use(
    stack, api, openai_client, own_model, start_model
):
    allowed_model, other_model = start_model("Hi."), start_model("Hi.")
    create_record(api, "agents", name="clerk", model=allowed_model.name)
    policy = {"models": [allowed_model.name, own_model.name]}
    client = create_key_client(stack, api, scopes=["call"], policy=policy)
    models = openai_client.with_options(api_key=client.key).models

    entries = {model.id: model.to_dict() for model in models.list()}

    assert len(entries) == 3
    assert {name: models.retrieve(name).to_dict() for name in entries} == entries
    excluded, absent = client.get(f"/models/{other_model.name}"), client.get("/models/absent")
    assert assert_rejected(excluded, 404) == assert_rejected(absent, 404)
    read_client = create_key_client(stack, api, scopes=["read"])
    assert read_client.get(f"/models/{own_model.name}").status_code == 403


@parametrize_stream
def test_first_available_fallback_serves_rest_of_turn(api, orders, start_model, stream):
    unreachable_model = start_model("Hi.")
    unreachable_model.server.close()
    fallback = start_model(ORDERS_CALL, "Done.", provider="anthropic")
    model = start_model(OVERLOADED, fallbacks=[unreachable_model.name, fallback.name])

    response = post_turn(api, model, ORDERS, stream=stream)

    assert "Done." in response.text
    assert (len(model.requests), len(fallback.requests), len(orders.requests)) == (1, 2, 1)


@pytest.mark.parametrize(
    "failure",
    [
        ScriptedResponse("Bad", status=400),
        ScriptedResponse("Half an answer", is_stream_interrupted=True),
    ],
)
def test_fallback_is_not_used_for_invalid_request_or_after_output(api, start_model, failure):
    fallback = start_model("Hi.")
    response = post_turn(api, start_model(failure, fallbacks=[fallback.name]), stream=True)
    assert ('"error":{' in response.text, fallback.requests) == (True, [])


def test_fallback_outside_key_policy_is_not_used(stack, api, start_model):
    fallback = start_model("Hi.")
    model = start_model(OVERLOADED, fallbacks=[fallback.name])
    client = create_key_client(stack, api, policy={"models": [model.name]})
    assert (post_turn(client, model).status_code, fallback.requests) == (503, [])


def test_fallbacks_must_exist_and_be_acyclic(admin, own_model, start_model):
    fallback = start_model("Hi.")
    model, path = start_model("Hi.", fallbacks=[fallback.name]), f"/models/{fallback.name}"
    for name in ("absent", own_model.name, fallback.name, model.name):
        assert assert_rejected(admin.patch(path, json={"fallbacks": [name]}))[0] == "fallbacks"
    assert f"models/{model.name}" in assert_rejected(admin.delete(path), 409)[1]
