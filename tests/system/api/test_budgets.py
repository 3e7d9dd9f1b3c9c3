"""Daily budgets, and the limits for each end user."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.api import (
    assert_created,
    assert_rejected,
    create_connector,
    create_key_client,
    post_call,
)


def assert_exceeded(response, setting):
    assert setting in assert_rejected(response, 429)[1]
    assert response.json()["code"] == "budget_exceeded"
    assert 1 <= int(response.headers["retry-after"]) <= 86_400


def post_call_as(key, end_user):
    return post_call(key, headers={"Sidelane-End-User": end_user} if end_user else {})


def test_call_past_the_budget_does_not_run_at_any_entry_point(stack, api, upstream):
    create_connector(api, upstream.url)
    assert_created(api.post("/toolsets", json={"name": "all", "tools": ["api__t"]}))
    key = create_key_client(stack, api, policy={"calls_per_day": 2})

    assert_rejected(post_call(key, "api__unknown"), 404)
    assert [post_call(key).status_code for _ in range(2)] == [200, 200]

    assert_exceeded(post_call(key), "policy.calls_per_day")
    assert_exceeded(
        key.post("/tools/api__t/call", json={"background": True}), "policy.calls_per_day"
    )
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "api__t"}}
    mcp_response = key.post("/toolsets/all/mcp", json=message)
    assert (mcp_response.status_code, "retry-after" in mcp_response.headers) == (429, True)
    assert len(upstream.requests) == 2

    api.patch(f"/keys/{key.record['id']}", json={"policy": {"calls_per_day": 3}})
    assert [post_call(key).status_code for _ in range(2)] == [200, 429]


def test_nested_calls_count(stack, api, upstream):
    create_connector(api, upstream.url)
    source = "for _ in range(5):\n    await call_tool('api__t', {})\n"
    assert_created(
        api.post("/scripts", json={"name": "loop", "tools": ["api__t"], "source": source})
    )
    key = create_key_client(stack, api, policy={"calls_per_day": 3})

    response = post_call(key, "script__loop")

    assert "calls_per_day" in response.text
    assert len(upstream.requests) == 2


def test_each_end_user_has_a_budget_within_that_of_the_key(stack, api, upstream):
    create_connector(api, upstream.url)
    policy = {"calls_per_day": 7, "per_end_user": {"calls_per_day": 2}}
    key = create_key_client(stack, api, policy=policy)

    for end_user in "ada", "bob", None:
        assert [post_call_as(key, end_user).status_code for _ in range(2)] == [200, 200]
        assert_exceeded(post_call_as(key, end_user), "policy.per_end_user.calls_per_day")

    assert post_call_as(key, "eve").status_code == 200
    for _ in range(2):
        assert_exceeded(post_call_as(key, "eve"), "policy.calls_per_day")
    # The key's rejections did not count against the end user.
    api.patch(f"/keys/{key.record['id']}", json={"policy": policy | {"calls_per_day": 20}})
    assert [post_call_as(key, "eve").status_code for _ in range(2)] == [200, 429]


def test_end_user_past_the_rate_limit_does_not_consume_that_of_the_key(stack, api, upstream):
    create_connector(api, upstream.url)
    policy = {"requests_per_minute": 3, "per_end_user": {"requests_per_minute": 2}}
    key = create_key_client(stack, api, policy=policy)

    assert [post_call_as(key, "ada").status_code for _ in range(2)] == [200, 200]
    for _ in range(3):
        assert_exceeded(post_call_as(key, "ada"), "policy.per_end_user.requests_per_minute")
    assert post_call_as(key, "bob").status_code == 200


@pytest.mark.parametrize("is_per_end_user", [False, True])
def test_turn_past_the_token_budget_does_not_reach_the_model(
    stack, api, start_model, is_per_end_user
):
    model = start_model("One.", "Two.", "Three.")
    budget = {"tokens_per_day": 1}
    key = create_key_client(
        stack, api, policy={"per_end_user": budget} if is_per_end_user else budget
    )

    def post_turn(end_user, **fields):
        body = {"model": model.name, "input": "Hello", **fields}
        return key.post("/responses", json=body, headers={"Sidelane-End-User": end_user})

    assert post_turn("ada").status_code == 200
    for fields in {}, {"stream": True}, {"background": True}:
        response = post_turn("ada", **fields)
        assert (response.status_code, "retry-after" in response.headers) == (429, True)
        assert "tokens_per_day" in response.json()["error"]["message"]
    assert len(model.requests) == 1
    assert post_turn("bob").status_code == (200 if is_per_end_user else 429)


@pytest.mark.parametrize(
    "policy",
    [{"calls_per_day": 0}, {"tokens_per_day": "9"}, {"per_end_user": {"tools": ["*"]}}],
)
def test_invalid_budget_is_rejected(api, policy):
    assert assert_rejected(api.post("/keys", json={"policy": policy}))[0].startswith("policy")


@pytest.mark.timing
def test_counts_hold_across_replicas_and_restarts(start_stack, upstream):
    stack = start_stack(["gateway", "gateway", "dispatch", "vault"])
    api = stack.create_client()
    create_connector(api, upstream.url)

    def count_statuses(key, request_count):
        clients = [stack.create_client(key.key, base_url=url) for url in stack.urls]
        with ThreadPoolExecutor(16) as pool:
            responses = pool.map(lambda index: post_call(clients[index % 2]), range(request_count))
            return Counter(response.status_code for response in responses)

    small = create_key_client(stack, api, policy={"calls_per_day": 10})
    assert count_statuses(small, 60) == {200: 10, 429: 50}

    large = create_key_client(stack, api, policy={"calls_per_day": 300})
    assert count_statuses(large, 102) == {200: 102}
    stack.stop("gateway")
    stack.start("gateway")
    # Each of the two replicas may overshoot by 1% of the limit.
    assert 198 <= count_statuses(large, 240)[200] <= 198 + 2 * 3
    assert count_statuses(small, 2) == {429: 2}
