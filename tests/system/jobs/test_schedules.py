"""Planned runs, schedules and stored jobs."""

import pytest

from tests.harness.api import SECRET, assert_created, build_object_schema, create_key_client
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
    wait_for_job,
    wait_for_schedule_run,
)
from tests.harness.sessions import create_password_user, create_signed_in_client


@pytest.fixture
def scheduler(stack):
    return create_user_client(stack, "local/schedulers", "local/operators")


def plan_job(user, form, run_at="2099-10-15T22:00:00+02:00", **arguments):
    return call_form_tool(
        user, "plan_job", form=form, name=make_unique_name("later"), run_at=run_at, **arguments
    )


def run_schedule_now(user, resource_id):
    assert user.post(f"/api/v2/schedule/{resource_id}/launch").status_code == 200
    return wait_for_schedule_run(user, resource_id)


def test_plan_job_requires_a_time_with_a_timezone(stack, operator, scheduler, add_form):
    name = add_form(build_field("a", required=True))
    assert plan_job(operator, name)["code"] == "form_incomplete"
    for time in (
        "2099-10-15T22:00:00",
        "2099-02-30T10:00:00Z",
        format_future_time(-600),
        "4102444800",
    ):
        assert plan_job(operator, name, time, values={"a": "1"})["code"] == "invalid_request"
    planned = plan_job(operator, name, values={"a": "1"})
    assert planned["runAt"] == "2099-10-15T20:00:00Z"
    assert planned["runAtLocal"] == "2099-10-15 20:00:00 UTC"

    other_user, resource_id = create_user_client(stack), planned["id"]
    assert call_form_tool(other_user, "list_schedules") == {"schedules": [], "scope": "mine"}
    for tool in "get_schedule", "delete_schedule":
        assert call_form_tool(other_user, tool, id=resource_id)["code"] == "access_denied"
    assert call_form_tool(scheduler, "get_schedule", id=resource_id)["nextRun"] == planned["runAt"]
    assert call_form_tool(operator, "delete_schedule", id=resource_id)["deleted"]
    assert call_form_tool(operator, "get_schedule", id=resource_id)["code"] == "not_found"


@pytest.mark.parametrize("cause", ["form_incomplete", "payload_mismatch", "access_denied"])
def test_planned_run_is_revalidated(admin, operator, add_form, upstream, start_upstream, cause):
    source, lookup_results = start_upstream(), {"/disks": ["a"], "/slot": [1]}
    source.default = lambda request: lookup_results[request.path]
    disks, slot = (f"fn.fnRestBasic('get','{source.url}{path}','','')" for path in lookup_results)
    fields = build_field("disk", "enum", expression=disks), build_expression_field("slot", slot)
    name = create_tool_form(admin, add_form, upstream, *fields, roles=["operator"])
    payload_hash = call_form_tool(operator, "resolve_field", form=name, values={"disk": "a"})[
        "payloadHash"
    ]
    resource_id = plan_job(operator, name, values={"disk": "a"}, expectedPayloadHash=payload_hash)[
        "id"
    ]
    if cause == "access_denied":
        assert admin.patch(f"/users/{operator.username}", json={"groups": []}).status_code == 200
    else:
        lookup_results["/disks" if cause == "form_incomplete" else "/slot"] = ["b"]
    assert (
        admin.put(
            f"/api/v2/schedule/{resource_id}", json={"run_at": format_future_time(0)}
        ).status_code
        == 200
    )
    schedule = wait_for_schedule_run(operator, resource_id)
    assert schedule["status"] == "failed" and schedule["output"].startswith(cause)
    assert not upstream.requests


def test_a_schedule_runs_as_the_service_without_validation(admin, scheduler, add_form, upstream):
    name = create_tool_form(
        admin, add_form, upstream, build_field("n", "number"), build_field("api_token")
    )
    extra_vars = {"n": "many", "api_token": "t-123456789"}
    arguments = {
        "form": name,
        "name": "nightly / " + make_unique_name("x" * 200),
        "cron": "0 22 * * 1-5",
    }
    created = call_form_tool(
        scheduler, "create_schedule", **arguments, extraVars=extra_vars | {"__playbook__": "x"}
    )
    assert created["runsAs"] == "Schedule Service" and "T22:00:00" in created["nextRun"]
    assert call_form_tool(scheduler, "create_schedule", **arguments)["code"] == "conflict"
    for invalid_timing in {"cron": "* * *"}, {"cron": None}, {"run_at": format_future_time(60)}:
        error = call_form_tool(
            scheduler, "create_schedule", **arguments | {"name": "n"} | invalid_timing
        )
        assert error["code"] == "invalid_request"

    schedule = run_schedule_now(scheduler, created["id"])
    assert schedule["extravars"] == {"n": "many", "api_token": "**NOLOG**"}
    assert schedule["status"] == "success" and "many" in schedule["output"]
    assert upstream.requests[0].json() == extra_vars
    job = call_form_tool(admin, "get_job", id=schedule["lastJob"])
    assert job["user"] == "Schedule Service"
    expected_schedule = {
        "id": created["id"],
        "name": arguments["name"],
        "cron": arguments["cron"],
        "run_at": None,
    }
    assert job["extravars"]["schedule"] == expected_schedule
    assert (
        call_form_tool(admin, "relaunch_job", id=job["id"], values={"n": 1})["code"]
        == "no_form_data"
    )
    assert "id" in call_form_tool(admin, "relaunch_job", id=job["id"])
    assert call_form_tool(scheduler, "delete_schedule", id=created["id"])["deleted"]


def test_postponed_run_extends_upload_retention(stack, operator, add_form):
    record = operator.post("/api/v2/job/upload", files={"file": ("a", b"words")}).json()
    body = {"form": add_form(build_field("doc", "file")), "values": {"doc": record}}
    body |= {"name": make_unique_name("later"), "run_at": format_future_time(600)}
    resource_id = operator.post("/api/v2/tools/plan_job", json=body).json()["id"]
    operator.put(f"/api/v2/schedule/{resource_id}", json={"run_at": "2099-06-01T00:00:00Z"})
    assert stack.db.uploads.find_one({"_id": record["id"]})["keep_until"].year == 2099


def create_schedule_and_planned_run(key, form):
    created = call_form_tool(
        key, "create_schedule", form=form, name=make_unique_name("s"), cron="0 0 1 1 *"
    )
    return created["id"], plan_job(key, form)["id"]


def purge_key(stack, key):
    """Delete the record of `key`, as MongoDB's TTL index does at `purge_at`."""
    stack.db.records.delete_one({"_id": key.record["id"], "purge_at": {"$type": "date"}})


@pytest.mark.parametrize("ttl_seconds", [None, 3600])
def test_revoked_key_blocks_its_deferred_work(
    stack, admin, scheduler, add_form, upstream, wait_until, ttl_seconds
):
    key = create_key_client(
        stack,
        admin,
        user=scheduler.username,
        expires_at=ttl_seconds and format_future_time(ttl_seconds),
    )
    approval_form = create_tool_form(admin, add_form, upstream, approval={"roles": []})
    schedules = create_schedule_and_planned_run(key, approval_form)
    pending = [call_form_tool(key, "launch_job", form=approval_form)["id"]]
    for resource_id in create_schedule_and_planned_run(key, approval_form):
        assert admin.post(f"/api/v2/schedule/{resource_id}/launch").status_code == 200
        pending.append(
            wait_until(
                lambda resource_id=resource_id: call_form_tool(
                    admin, "get_schedule", id=resource_id
                )["lastJob"]
            )
        )
    assert admin.delete(f"/keys/{key.record['id']}").is_success
    purge_key(stack, key)
    for resource_id in schedules:
        schedule = run_schedule_now(admin, resource_id)
        assert schedule["lastJob"] is None and "revoked" in schedule["output"]
    for job in pending:
        assert admin.post(f"/api/v2/job/{job}/approve").is_success
        assert wait_for_job(admin, job)["status"] == "failed"
    assert not upstream.requests


def test_deferred_work_runs_after_key_expiry(stack, admin, scheduler, add_form, upstream):
    key = create_key_client(
        stack, admin, user=scheduler.username, expires_at=format_future_time(3600)
    )
    schedule, planned = create_schedule_and_planned_run(
        key, create_tool_form(admin, add_form, upstream)
    )
    assert admin.patch(
        f"/keys/{key.record['id']}", json={"expires_at": format_future_time(-1)}
    ).is_success
    assert run_schedule_now(admin, schedule)["status"] == "success"
    purge_key(stack, key)
    assert run_schedule_now(admin, planned)["status"] == "success"


def test_deferred_work_fails_after_user_loses_role_option_or_is_deleted(
    stack, admin, add_form, upstream
):
    account = create_password_user(admin, groups=["local/schedulers"])
    browser, user = create_signed_in_client(stack, **account), f"/users/{account['username']}"
    body = {"form": add_form(), "cron": "0 0 1 1 *"}
    first, second = (
        browser.post("/api/v2/schedule", json=body | {"name": make_unique_name("s")}).json()
        for _ in "12"
    )
    approval_form = create_tool_form(admin, add_form, upstream, approval={"roles": []})
    pending = browser.post("/api/v2/job", json={"formName": approval_form}).json()["id"]
    admin.patch(user, json={"groups": []})
    assert "allowScheduledJobs" in run_schedule_now(admin, first["id"])["refusal"]
    admin.post(f"{user}/revoke")
    # A new user with the same username must not pass their permissions to this deferred work.
    assert_created(admin.post("/users", json=account | {"groups": ["local/admins"]}))
    assert run_schedule_now(admin, second["id"])["refusal"].endswith(
        "user who started this was deleted."
    )
    admin.post(f"/api/v2/job/{pending}/approve")
    assert wait_for_job(admin, pending)["status"] == "failed" and not upstream.requests


@pytest.mark.parametrize("key", ["__check__", "__limit__", "__tags__", "__inventory__"])
def test_restricting_extra_vars_are_not_silently_dropped(admin, add_form, key):
    arguments = {"form": add_form(), "name": make_unique_name("s"), "cron": "0 0 1 1 *"}
    assert (
        key
        in call_form_tool(admin, "create_schedule", **arguments, extraVars={key: "yes"})["message"]
    )


@pytest.mark.parametrize("ttl_seconds", [None, 3600])
def test_customer_planned_run_is_private_and_deletes_its_secrets(
    stack, admin, operator, add_form, upstream, ttl_seconds
):
    token = make_unique_name("token")
    connector = {
        "request": {"method": "POST", "headers": {"a": f"{{@{token}}}"}},
        "call_variables": build_object_schema(token, **{token: SECRET}),
    }
    name = create_tool_form(
        admin, add_form, upstream, build_field("pw", "password"), connector=connector
    )
    owner = {
        "user": operator.username,
        "expires_at": ttl_seconds and format_future_time(ttl_seconds),
    }
    ann, bob = (
        create_key_client(stack, admin, **owner, tool_variables={token: t * 12}) for t in "ab"
    )
    planned = plan_job(ann, name, format_future_time(0), values={"pw": "typed-words"})
    job = wait_for_schedule_run(ann, planned["id"])["lastJob"]
    (request,) = upstream.requests
    assert (request.headers["a"], request.json()) == ("a" * 12, {"pw": "typed-words"})
    assert call_form_tool(ann, "get_job", id=job)["status"] == "success"
    assert call_form_tool(bob, "get_job", id=job)["code"] == "access_denied"
    assert call_form_tool(bob, "get_schedule", id=planned["id"])["code"] == "access_denied"

    stored = stack.db.schedules.find_one({"name": planned["name"]})
    assert not stored["secrets"] and not stored["secret_values"]
    path = f"/api/v2/schedule/{planned['id']}"
    responses = ann.post(f"{path}/launch"), ann.put(path, json={"run_at": format_future_time(60)})
    assert [response.status_code for response in responses] == [409, 409]


def test_schedules_through_rest(admin, scheduler, add_form, upstream):
    name = create_tool_form(admin, add_form, upstream, build_field("n"), build_field("password"))
    body = {
        "name": make_unique_name("s"),
        "form": name,
        "run_at": format_future_time(9000),
        "one_time_run": True,
    }
    created = scheduler.post(
        "/api/v2/schedule", json=body | {"extra_vars": "password: first"}
    ).json()
    path = f"/api/v2/schedule/{created['id']}"
    assert scheduler.put(path, json=created | {"name": make_unique_name("s")}).status_code == 200
    masked = scheduler.put(path, json={"extra_vars": created["extra_vars"] + "n: 2"})
    assert masked.status_code == 400
    assert scheduler.put(path, json={"extra_vars": "password: second"}).status_code == 200
    run_schedule_now(scheduler, created["id"])
    assert upstream.requests[0].json() == {"password": "second"}
    assert scheduler.get("/api/v2/schedule", params={"form": name}).json()["count"] == 1
    assert (scheduler.delete(path).status_code, scheduler.get(path).status_code) == (200, 404)


def test_schedules_api_accepts_a_form_request(admin, api, add_form, upstream):
    name = create_tool_form(admin, add_form, upstream, build_field("n"))

    def create_schedule(client, extra_vars):
        request = {"form": name, "extraVars": extra_vars}
        return client.post("/schedules", json={"run_at": format_future_time(0), "request": request})

    assert create_schedule(api, {}).status_code == 403
    assert create_schedule(admin, {"password": "in-the-clear"}).status_code == 422
    assert_created(create_schedule(admin, {"n": 1}))
    (listed,) = call_form_tool(admin, "list_schedules", form=name)["schedules"]
    assert wait_for_schedule_run(admin, listed["id"])["status"] == "success"


def test_stored_jobs_are_usable_only_by_their_owner(stack, admin, operator, add_form):
    name, other_form = add_form(build_field("a"), build_field("pw", "password")), add_form()
    arguments = {"form": name, "name": "usual", "values": {"a": "1", "pw": "x", "gone": 2}}
    stored = call_form_tool(operator, "store_job", **arguments, expires_at=format_future_time(-1))
    assert stored["leftOut"] == {"passwords": ["pw"], "unknown": ["gone"], "other": []}
    assert call_form_tool(operator, "store_job", **arguments)["code"] == "conflict"
    stored_job = call_form_tool(operator, "get_stored_job", form=name, name="usual")
    assert stored_job["values"] == {"a": "1"} and stored_job["usable"] and stored_job["expired"]
    (listed,) = call_form_tool(admin, "list_stored_jobs", form=name)["storedJobs"]
    assert (listed["owner"], listed["usable"], "values" in listed) == (
        operator.username,
        False,
        False,
    )

    def resolve_form(user, form=name, **arguments):
        return call_form_tool(
            user, "resolve_field", form=form, storedJob={"id": stored["id"]}, **arguments
        )

    report = resolve_form(operator, values={"pw": "y"})
    assert report["modeledExtravars"] == {"a": "1", "pw": "********"}
    assert report["warnings"] == ["The stored job has expired."]
    assert resolve_form(admin)["code"] == "access_denied"
    assert resolve_form(create_user_client(stack))["code"] == "access_denied"
    unapproved = {"storedJob": {"name": "usual"}}
    errors = [resolve_form(operator, other_form), resolve_form(operator, subform="row")]
    errors += (
        call_form_tool(operator, "launch_job", form=name, **unapproved),
        plan_job(operator, name, **unapproved),
    )
    assert [error["code"] for error in errors] == ["invalid_request"] * 4
    assert call_form_tool(operator, "delete_stored_job", id=stored["id"])["deleted"]
    assert call_form_tool(operator, "list_stored_jobs") == {"storedJobs": [], "scope": "mine"}


def test_stored_job_count_is_limited_per_user(stack, operator, add_form):
    arguments = {"form": add_form(), "values": {}}
    first = call_form_tool(operator, "store_job", **arguments, name="first")["id"]
    stored = stack.db.stored_jobs.find_one({"_id": first})
    stack.db.stored_jobs.insert_many(stored | {"_id": -n, "name": str(n)} for n in range(1, 500))
    assert call_form_tool(operator, "store_job", **arguments, name="more")["code"] == "conflict"
    stack.db.stored_jobs.delete_many({"account": stored["account"]})


def test_stored_jobs_through_rest(operator, add_form):
    name = add_form(build_field("a"), build_field("pw", "password"))
    body = {"name": "usual", "form_name": name, "form_data": '{"a": "1", "pw": "x"}'}
    created = operator.post("/api/v2/stored-jobs", json=body).json()
    path = f"/api/v2/stored-jobs/{created['id']}"
    assert created["form_data"] == '{"a":"1"}'
    assert operator.put(path, json={"description": "New"}).json() == created | {
        "description": "New"
    }
    assert operator.get("/api/v2/stored-jobs").json()["records"][0]["description"] == "New"
    assert (operator.delete(path).status_code, operator.get(path).status_code) == (200, 404)
