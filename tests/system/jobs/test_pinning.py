"""A launch or planned run is pinned to the payload that its caller was shown."""

import itertools

import pytest

from tests.harness.api import create_key_client
from tests.harness.forms import (
    build_expression_field,
    build_field,
    call_form_tool,
    create_user_client,
    make_unique_name,
)
from tests.harness.jobs import (
    create_tool_form,
    format_future_time,
    plan_run,
    run_job,
    wait_for_job,
    wait_for_schedule_run,
)


@pytest.fixture
def add_counter_form(admin, add_form, upstream, start_upstream):
    """The form's `amount` grows by 100 with each lookup."""
    source, amounts = start_upstream(), itertools.count(100, 100)
    source.default = lambda request: [next(amounts)]
    amount = build_expression_field("amount", f"fn.fnRestBasic('get','{source.url}/','','')")

    def create_form(*fields, **properties):
        return create_tool_form(
            admin, add_form, upstream, amount, build_field("note"), *fields, **properties
        )

    return create_form


def run_now(client, planned):
    assert client.post(f"/api/v2/schedule/{planned['id']}/launch").status_code == 200
    return wait_for_schedule_run(client, planned["id"])


def test_a_launch_without_a_hash_must_match_the_callers_preview(
    stack, operator, add_counter_form, upstream
):
    form, values = add_counter_form(build_expression_field("at", "Date.now()")), {"note": "a"}
    preview = call_form_tool(operator, "resolve_field", form=form, values=values)
    errors = [
        call_form_tool(operator, "launch_job", form=form, values=values),
        call_form_tool(
            operator, "launch_job", form=form, values=values | {"amount": 1, "other": 2}
        ),
        plan_run(operator, form, values=values),
    ]
    for error in errors:
        assert error["code"] == "payload_mismatch"
        assert error["expectedPayloadHash"] == preview["payloadHash"]
    response = operator.post("/api/v2/job", json={"formName": form, "rawFormData": values})
    assert response.status_code == 409 and not upstream.requests
    run_job(operator, form, {"note": "b"})
    run_job(create_user_client(stack), form, values)


def test_a_relaunch_must_match_its_preview(operator, add_counter_form):
    arguments = {"id": run_job(operator, add_counter_form())["id"], "values": {"note": "b"}}
    call_form_tool(operator, "relaunch_job", **arguments, preview=True)
    assert call_form_tool(operator, "relaunch_job", **arguments)["code"] == "payload_mismatch"


def test_a_planned_run_is_pinned_to_the_returned_hash(operator, add_counter_form, upstream):
    schedule = run_now(operator, plan_run(operator, add_counter_form()))
    assert schedule["output"].startswith("payload_mismatch") and not upstream.requests


def test_allow_payload_change_opts_out_unless_a_hash_is_sent(operator, add_counter_form):
    form = add_counter_form(allowPayloadChange=True)
    payload_hash = call_form_tool(operator, "resolve_field", form=form)["payloadHash"]
    run_job(operator, form)
    assert run_now(operator, plan_run(operator, form))["status"] == "success"
    error = call_form_tool(operator, "launch_job", form=form, expectedPayloadHash=payload_hash)
    assert error["code"] == "payload_mismatch"


@pytest.mark.parametrize(
    "clock_field",
    [
        build_expression_field("at", "Date.now()", runLocal=True),
        build_expression_field("at", "fn.fnTime().toISOString()"),
        build_expression_field("at", "[1]", jq="now"),
        build_field("at", default="new Date().toISOString()", evalDefault=True),
    ],
)
def test_a_form_that_reads_the_clock_runs_the_previewed_payload(
    admin, operator, add_form, upstream, clock_field
):
    form = create_tool_form(admin, add_form, upstream, clock_field)
    first, latest = (call_form_tool(operator, "resolve_field", form=form) for _ in range(2))
    assert first["payloadHash"] != latest["payloadHash"]
    run_job(operator, form, expectedPayloadHash=first["payloadHash"])
    run_job(operator, form)
    assert run_now(operator, plan_run(operator, form))["status"] == "success"
    expected = [preview["modeledExtravars"] for preview in (first, latest, latest)]
    assert [request.json() for request in upstream.requests] == expected

    planned = plan_run(admin, form)
    job_id = run_now(admin, planned)["lastJob"]
    assert wait_for_job(admin, job_id)["status"] == "success"
    replay = call_form_tool(admin, "relaunch_job", id=job_id, preview=True)
    assert replay["payloadHash"] == planned["payloadHash"]


def test_a_caller_cannot_choose_the_clock_value(admin, add_form):
    request = {"form": add_form(), "values": {}, "clock_ms": 1}
    response = admin.post(
        "/schedules", json={"run_at": format_future_time(900), "request": request}
    )
    assert response.status_code == 422 and "clock_ms" in response.text


def test_takeover_preserves_the_clock_value_and_changes_the_owner(
    stack, admin, operator, add_form, upstream
):
    form = create_tool_form(admin, add_form, upstream, build_expression_field("at", "Date.now()"))
    preview = call_form_tool(operator, "resolve_field", form=form)
    planned, username = (
        plan_run(operator, form),
        create_user_client(stack, "local/operators").username,
    )
    successor = create_key_client(stack, admin, user=username, scopes=["call", "read", "manage"])
    path = f"/schedules/{planned['name']}"
    request = successor.get(path).json()["request"]
    response = successor.patch(path, json={"request": request | {"clock_ms": 1}})
    assert response.status_code == 422 and "clock_ms" in response.text
    response = successor.patch(path, json={"request": request})
    assert response.status_code == 200, response.text
    assert successor.get(f"/api/v2/schedule/{planned['id']}").json()["is_own"]
    assert wait_for_job(successor, run_now(successor, planned)["lastJob"])["user"] == username
    assert [request.json() for request in upstream.requests] == [preview["modeledExtravars"]]


def test_previews_are_bounded_for_each_caller(stack, operator, add_form):
    form, previews = add_form(build_field("note")), stack.db.payload_previews
    for _ in range(18):
        preview = call_form_tool(operator, "resolve_field", form=form)
    document = previews.find_one({"previews.payload_hash": preview["payloadHash"]})
    assert len(document["previews"]) == 16
    previews.insert_many(document | {"_id": make_unique_name(str(index))} for index in range(1000))
    preview = call_form_tool(operator, "resolve_field", form=form, values={"note": "a"})
    assert previews.count_documents({"caller": document["caller"]}) <= 1000
    assert previews.find_one({"previews.payload_hash": preview["payloadHash"]})


def test_previews_and_idempotency_records_leak_no_value(
    stack, admin, operator, add_form, upstream, leaks
):
    values = {"note": make_unique_name("note"), "pw": leaks.create_canary("password")}
    form = create_tool_form(
        admin, add_form, upstream, build_field("note"), build_field("pw", "password")
    )
    call_form_tool(operator, "resolve_field", form=form, values=values | {"pw": "another-password"})
    call_form_tool(operator, "resolve_field", form=form, values=values)
    body, headers = (
        {"formName": form, "rawFormData": values},
        {"Idempotency-Key": make_unique_name("key")},
    )
    job_id = operator.post("/api/v2/job", json=body, headers=headers).json()["id"]
    assert wait_for_job(operator, job_id)["status"] == "success"
    document = repr([*stack.db.payload_previews.find(), *stack.db.job_requests.find()])
    assert not any(text in document for text in (*values.values(), *headers.values()))
