"""`policy.models` applies to every path from a key to a model."""

import json

from pymongo import MongoClient

from sidelane_gateway.identity import hash_token
from tests.harness.api import VALUES, create_key_client, post_call
from tests.harness.composite_tools import wait_for_accepted_run
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.forms import create_user_client, make_unique_name
from tests.harness.runs import make_future_time
from tests.harness.seeded_stack import build_isolated_environment, start_mock
from tests.system.security import dump
from tests.system.turns.common import create_record, post_turn

MANAGER_SCOPES = ["call", "read", "manage"]


def get_turn_status(client, model):
    return post_turn(client, model, values=None).status_code


def test_a_bound_key_reaches_no_model_by_default(stack, api, start_model):
    model = start_model("Hi")
    create_record(api, "agents", name="help", model=model.name)
    bound = create_key_client(stack, api, tool_variables=VALUES)
    messages = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
    responses = [
        post_turn(bound, model, values=None),
        post_turn(bound, model, values=None, stream=True),
        post_turn(bound, model, values=None, background=True),
        bound.post("/messages", json=messages | {"model": model.name}),
        bound.post("/responses", json={"agent": {"name": "help"}, "input": "Hello"}),
        bound.post("/responses", json={"model": "absent", "input": "Hello"}),
        post_call(bound, "agent__help", {"input": "Hello"}),
    ]
    for response in responses:
        assert response.status_code == 403, response.text
        assert "policy.models" in response.text and model.name not in response.text
    assert bound.get("/auth/session").json()["models"] == []
    assert not model.requests


def test_globs_match_the_name_also_when_the_request_uses_an_id(stack, api, admin, start_model):
    allowed = start_model(
        build_tool_call_response("builtin__subagent", input="Hello"), "Nested.", "Hi"
    )
    other = start_model("Hi")
    create_record(api, "agents", name="help", model=allowed.name)
    globs = [f"{allowed.name[:-1]}*", "absent"]
    bound = create_key_client(stack, api, tool_variables=VALUES, policy={"models": globs})

    assert post_turn(bound, allowed, "builtin__subagent", values=None).status_code == 200
    assert allowed.get_tool_results() == ["Nested."]
    assert not post_call(bound, "agent__help", {"input": "Hello"}).json()["is_error"]
    for model, expected in (allowed, 200), (other, 403):
        body = {"model": admin.get(f"/models/{model.name}").json()["id"], "input": "Hello"}
        assert bound.post("/responses", json=body).status_code == expected
        assert (
            bound.post("/responses", json=body | {"agent": {"name": "help"}}).status_code
            == expected
        )
    not_found = bound.post("/responses", json={"model": "absent", "input": "Hello"})
    assert not_found.status_code == 400 and other.name not in not_found.text
    assert bound.get("/auth/session").json()["models"] == [allowed.name]


def test_schedules_evaluations_workflows_and_chat_obey_the_policy(stack, api, start_model):
    model = start_model("Hi")
    create_record(api, "agents", name="help", model=model.name)
    create_record(api, "eval_suites", name="s", agent="help")
    create_record(api, "eval_suites/s/scenarios", name="a", input="?")
    step = {"id": "a", "tool": "agent__help", "arguments": {"input": "Hello"}}
    create_record(api, "workflows", name="w", steps=[step])
    manager = create_key_client(stack, api, scopes=MANAGER_SCOPES)
    request = {"model": model.name, "input": "Hello"}
    schedule = {"run_at": make_future_time(3600).isoformat(), "request": request}
    schedule_id = create_record(manager, "schedules", **schedule)["id"]
    api.patch(f"/keys/{manager.record['id']}", json={"policy": {"models": []}}).raise_for_status()
    chat_key = create_user_client(stack, policy={"models": []})

    outcomes = [
        manager.post("/schedules", json=schedule).json(),
        wait_for_accepted_run(api, manager.post(f"/schedules/{schedule_id}/runs"))["error"],
        wait_for_accepted_run(api, manager.post("/eval_suites/s/runs"))["result"],
        post_call(manager, "workflow__w", {}).json(),
        chat_key.post("/chat", json={"model": model.name, "message": "Hello"}).json(),
    ]
    for outcome in outcomes:
        assert "policy.models" in json.dumps(outcome)
    assert not model.requests


def test_binding_revokes_the_default_and_only_naming_models_changes_a_list(stack, api, start_model):
    model = start_model("Hi")
    key = create_key_client(stack, api)
    assert get_turn_status(key, model) == 200
    for change, expected in [
        ({"tool_variables": VALUES}, 403),
        ({"policy": {"models": [model.name]}}, 200),
        ({"policy": {"tools": ["api__*"]}}, 200),
        ({"policy": {"models": None}}, 403),
    ]:
        api.patch(f"/keys/{key.record['id']}", json=change).raise_for_status()
        assert get_turn_status(key, model) == expected, change


def test_a_bound_key_from_the_first_release_keeps_every_model(servers, start_stack, tmp_path):
    url = servers.database_url(make_unique_name("dump"))
    with start_mock() as model, MongoClient(url) as mongo:
        database = mongo.get_default_database()
        dump.load_dump(database, model.server)
        # The dump contains only the key's hash, so replace it with the hash of a known key.
        key = f"sl_{make_unique_name('stored')}"
        database.records.update_one(
            {"collection": "keys", "name": "t"}, {"$set": {"lookup": hash_token(key)}}
        )
        env = (
            build_isolated_environment(tmp_path, model.server)
            | dump.KEYS
            | {"SIDELANE_MONGO_URL": url}
        )
        stack = start_stack(env=env)
        admin, bound = stack.create_client(), stack.create_client(key)

        for change in None, {"policy": {"tools": ["api__*"]}}, {"expires_at": "2099-01-01T00:00Z"}:
            if change:
                admin.patch("/keys/t", json=change).raise_for_status()
            record = admin.get("/keys/t").json()
            assert record["tool_variables"] and record["policy"]["models"] == ["*"]
            response = bound.post("/responses", json={"model": "t", "input": "Hello"})
            assert response.status_code == 200, response.text
