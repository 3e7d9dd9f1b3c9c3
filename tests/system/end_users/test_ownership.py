import json

import pytest

from tests.harness.api import assert_created, assert_rejected, call_tool_ok, post_call
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.mcp_calls import VARIABLES_META_KEY, create_record, post_mcp_request
from tests.harness.nats_ingress import send_nats_call
from tests.harness.runs import make_due, submit_run, wait_for_run, wait_for_schedule_runs

END_USER, VARIABLES = "Sidelane-End-User", "Sidelane-Tool-Variables"
ACCOUNT = {"account_id": "acct-1"}


@pytest.fixture
def create_customer_client(stack, api):
    """Return a function that makes a client for an end user, with one shared `call` key."""
    shared_key = create_record(api, "keys")["key"]

    def create_client(end_user, key=shared_key):
        client = stack.create_client(key)
        client.headers.update({END_USER: end_user} if end_user else {})
        return client

    return create_client


def get_digest(client):
    return client.get("/status").json()["end_user"]


def test_response_belongs_to_its_end_user(api, create_customer_client, start_model):
    model = start_model(*["Hello."] * 3)
    ada, turn = create_customer_client("ada"), {"model": model.name, "input": "Hi"}
    path = f"/responses/{(response_id := ada.post('/responses', json=turn).json()['id'])}"
    follow_up = turn | {"previous_response_id": response_id}

    for other in create_customer_client("ben"), create_customer_client("ben", api.key):
        assert other.post("/responses", json=follow_up).status_code == 404
        assert other.get(path).status_code == 404
        assert other.get(f"{path}/input_items").status_code == 404
        assert other.post(f"{path}/cancel").status_code == 404
        assert other.delete(path).status_code == 404
    assert create_customer_client(None).get(path).status_code == 404
    assert api.get(path).status_code == 200
    for anonymous in create_customer_client(None), api:
        assert anonymous.post("/responses", json=follow_up).is_client_error
    assert len(model.requests) == 1
    assert ada.post("/responses", json=follow_up).json()["status"] == "completed"


def test_runs_and_idempotency_keys_belong_to_their_end_user(api, create_customer_client):
    ada, ben = create_customer_client("ada"), create_customer_client("ben")
    run, repeated_run, other_run = (
        submit_run(client, variables=ACCOUNT, key="once") for client in (ada, ada, ben)
    )
    assert run["id"] == repeated_run["id"] != other_run["id"]
    assert run["end_user"] == get_digest(ada)

    def list_run_ids(client):
        return {entry["id"] for entry in client.get("/runs").json()["data"]}

    for other in ben, create_customer_client("ben", api.key), create_customer_client(None):
        assert_rejected(other.get(f"/runs/{run['id']}"), 404)
        assert_rejected(other.post(f"/runs/{run['id']}/cancel"), 404)
        assert run["id"] not in list_run_ids(other)
    assert list_run_ids(ada) == {run["id"]}
    assert list_run_ids(api) == {run["id"], other_run["id"]}
    assert wait_for_run(ada, run)["status"] == "completed"


def test_sdk_retry_guard_does_not_confuse_end_users(create_customer_client, start_model):
    model = start_model(*[build_tool_call_response("api__t"), "Done."] * 2)
    turn = {"model": model.name, "input": "Hi", "tools": [{"type": "tool", "name": "api__t"}]}
    for end_user in "ada", "ben":
        response = create_customer_client(end_user).post(
            "/responses", json=turn | {"tool_variables": ACCOUNT}, headers={"Idempotency-Key": "1"}
        )
        assert response.json()["status"] == "completed"


def test_bound_key_cannot_name_another_end_user(api, create_customer_client):
    record = create_record(api, "keys", tool_variables=ACCOUNT, end_user="ada")
    assert record["end_user"] == {"has_value": True}
    api.patch(f"/keys/{record['id']}", json={"name": "renamed"}).raise_for_status()
    expected_digest = get_digest(create_customer_client("ada"))
    for end_user in None, "ada":
        assert get_digest(create_customer_client(end_user, record["key"])) == expected_digest
    call_tool_ok(create_customer_client(None, record["key"]))

    without_end_user = create_record(api, "keys", tool_variables=ACCOUNT)
    without_values = create_record(api, "keys", end_user="ada")
    for key in record, without_end_user, without_values:
        response = post_call(create_customer_client("ben", key["key"]))
        assert assert_rejected(response, 403)[0] == END_USER
    assert_rejected(
        post_call(create_customer_client(None, without_values["key"]), variables=ACCOUNT)
    )
    assert_rejected(api.post("/keys", json={"end_user": "ada", "scopes": ["call", "read"]}))


def test_invalid_end_user_header_is_rejected(api):
    for value in "", "x" * 257:
        assert assert_rejected(api.get("/status", headers={END_USER: value}))[0] == END_USER
    assert_rejected(api.get("/status", headers=[(END_USER, "ada"), (END_USER, "ben")]), 400)
    assert_rejected(api.get("/status", headers={END_USER: b"\xff"}), 400)


def test_nested_and_scheduled_calls_keep_the_end_user(stack, api, create_customer_client):
    manager = create_customer_client("ada", api.key)
    create_record(api, "workflows", name="flow", steps=[{"id": "a", "tool": "api__t"}])
    call_tool_ok(manager, "workflow__flow", variables=ACCOUNT)
    request = {"tool": "api__t", "tool_variables": ACCOUNT}
    schedule = create_record(manager, "schedules", name="s", cron="0 0 1 1 *", request=request)
    make_due(stack, schedule)
    [run] = wait_for_schedule_runs(api, schedule, 1)

    assert run["end_user"] == schedule["end_user"] == get_digest(manager)
    entries = api.get("/audit", params={"type": "tool.called"}).json()["data"]
    assert [entry["end_user"] for entry in entries] == [run["end_user"]] * 3


def test_audit_usage_and_traces_by_end_user(stack, api, create_customer_client, wait_until):
    ada, ben = create_customer_client("ada"), create_customer_client("ben")
    trace_id, *_ = (call_tool_ok(c, variables=ACCOUNT)["trace_id"] for c in (ada, ada, ben, api))
    digest = get_digest(ada)

    for end_user in "ada", digest:
        entries = api.get("/audit", params={"end_user": end_user}).json()["data"]
        assert [entry["end_user"] for entry in entries] == [digest] * 2
        assert api.get("/usage", params={"end_user": end_user}).json()["totals"]["calls"] == 2
    for by in "key", "hour":
        assert api.get("/usage", params={"by": by}).json()["totals"]["calls"] == 4

    query = {"by": "end_user", "limit": 1}
    first = api.get("/usage", params=query).json()
    second = api.get("/usage", params=query | {"cursor": first["next_cursor"]}).json()
    calls = {row["end_user"]: row["calls"] for row in first["data"] + second["data"]}
    assert calls == {digest: 2, get_digest(ben): 1}
    assert (first["totals"]["calls"], second["next_cursor"]) == (3, None)

    assert ada.get(f"/traces/{trace_id}").json()["tool_calls"][0]["end_user"] == digest
    confined_reader = create_customer_client("ben", api.key)
    for other in ben, confined_reader, create_customer_client(None):
        assert_rejected(other.get(f"/traces/{trace_id}"), 404)
    assert len(confined_reader.get("/audit").json()["data"]) == 1
    assert_rejected(confined_reader.get("/audit", params={"end_user": "ada"}), 403)
    wait_until(lambda: digest in str(stack.list_spans(trace_id)))


def test_variables_header_at_each_entry_point(api, upstream, start_model):
    headers = {VARIABLES: json.dumps({"account_id": "é"}, ensure_ascii=False).encode()}
    call_tool_ok(api, variables={"locale": "nl"}, headers=headers)
    [tool] = api.toolset["members"]
    post_mcp_request(api, "tools/call", {"name": tool["name"]}, headers=headers)
    for path, fields in (
        ("/responses", {"input": "Hi"}),
        ("/messages", {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 100}),
    ):
        model = start_model(build_tool_call_response("api__t"), "Done.")
        body = {"model": model.name, "tools": [{"type": "tool", "name": "api__t"}], **fields}
        api.post(path, json=body, headers=headers).raise_for_status()
    assert [request.path for request in upstream.requests] == ["/accounts/%C3%A9"] * 4

    assert "both" in assert_rejected(post_call(api, variables=ACCOUNT, headers=headers))[1]
    for value in "{", "[]", "null", '{"a": {}}':
        assert assert_rejected(post_call(api, headers={VARIABLES: value}))[0] == VARIABLES


def test_toolset_accepts_secure_arguments(api, upstream):
    params = {"name": api.toolset["members"][0]["name"], "secureArguments": ACCOUNT}

    def call_tool(**variables):
        meta = {"_meta": {VARIABLES_META_KEY: variables}}
        return post_mcp_request(api, "tools/call", params | meta).text

    call_tool(locale="nl")
    assert "cannot be in both" in call_tool(**ACCOUNT)
    assert [request.raw_path for request in upstream.requests] == ["/accounts/acct-1?locale=nl"]


def test_nats_ingress_accepts_tokens_and_the_end_user_header(stack, api, upstream, issuer):
    issuer.declare(api)

    def send_call(credential, variables=None, **headers):
        data = {"tool": "api__t", "tool_variables": variables}
        return int(send_nats_call(stack, credential, data, headers).headers["Sidelane-Status"])

    assert send_call(issuer.issue_user_token()) == 200
    assert send_call(issuer.issue_user_token(), ACCOUNT) == 422
    assert send_call(issuer.issue_user_token(aud="another-api")) == 401
    assert send_call(api.key, ACCOUNT, **{END_USER: "ben"}) == 200
    assert [r.path for r in upstream.requests] == ["/accounts/acct-ada", "/accounts/acct-1"]
    assert len(api.get("/audit", params={"end_user": "ben"}).json()["data"]) == 1


def test_ids_claims_tokens_and_headers_do_not_leak(
    stack, api, upstream, issuer, start_model, leaks
):
    upstream.default = lambda request: {"ok": True}
    issuer.declare(api, policy={"models": ["*"]})
    subject, account, email = map(leaks.create_canary, ("subject", "claim", "unused-claim"))
    token = issuer.issue_user_token(subject, account, email=email)
    expired_token = issuer.issue_user_token(subject, account, exp=1)
    for signed_token in token, expired_token:
        leaks.watch_value(signed_token.rpartition(".")[2], "token")
    named = stack.create_client(api.key)
    named.headers[END_USER] = leaks.create_canary("end-user-header")
    named.headers[VARIABLES] = json.dumps({"account_id": leaks.create_canary("variables-header")})
    bound_key = assert_created(
        api.post(
            "/keys", json={"end_user": leaks.create_canary("bound"), "tool_variables": ACCOUNT}
        )
    )

    responses = [post_call(stack.create_client(key)) for key in (expired_token, bound_key["key"])]
    model = start_model(*[build_tool_call_response("api__t"), "Done."] * 4)
    turn = {"model": model.name, "input": "Hi", "tools": [{"type": "tool", "name": "api__t"}]}
    for client in stack.create_client(token), named:
        call = {"name": api.toolset["members"][0]["name"]}
        responses += [post_call(client), post_mcp_request(client, "tools/call", call)]
        responses += [post_call(client, variables=ACCOUNT), client.post("/responses", json=turn)]
        background_turn = client.post("/responses", json=turn | {"background": True}).json()
        for run in submit_run(client), background_turn:
            assert wait_for_run(client, run)["status"] == "completed"
        responses.append(client.get("/runs"))
    responses.append(api.get("/audit", params={"issuer": "customers", "end_user": subject}))

    assert len(upstream.requests) == 11
    also = {"responses": [response.text for response in responses], "model": model.received_text}
    also["upstream headers"] = [request.headers for request in upstream.requests]
    leaks.assert_no_leaks(also=also)
