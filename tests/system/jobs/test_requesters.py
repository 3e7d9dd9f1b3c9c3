"""Who a scheduled job runs as, who requested it, and who may approve it."""

import pytest

from tests.harness.api import assert_created, create_key_client
from tests.harness.forms import build_field, call_form_tool, create_user_client, make_unique_name
from tests.harness.jobs import (
    create_tool_form,
    format_future_time,
    launch_form_job,
    plan_run,
    wait_for_job,
    wait_for_schedule_run,
)
from tests.harness.runs import edit_stored_request
from tests.harness.sessions import create_password_user, create_signed_in_client

GROUPS = ["local/schedulers", "local/operators"]


def create_schedule(client, form):
    body = {"form": form, "name": make_unique_name("s"), "cron": "0 0 1 1 *"}
    return client.post("/api/v2/schedule", json=body).json()


@pytest.mark.parametrize("action", ["create", "run_now", "reschedule", "general_run_now"])
def test_a_requester_cannot_approve_the_scheduled_job(stack, admin, add_form, upstream, action):
    form = create_tool_form(admin, add_form, upstream, approval={"roles": ["operator"]})
    account, other_user = (
        create_password_user(admin, groups=GROUPS),
        create_user_client(stack, *GROUPS),
    )
    session, username = create_signed_in_client(stack, **account), account["username"]
    key = create_key_client(stack, admin, user=username, scopes=["call", "manage"])
    schedule = create_schedule(session if action == "create" else other_user, form)
    path = f"/api/v2/schedule/{schedule['id']}"
    if action == "reschedule":
        response = session.put(path, json={"run_at": format_future_time(0)})
    elif action == "general_run_now":
        response = key.post(f"/schedules/{schedule['name']}/runs")
    else:
        response = (other_user if action == "create" else session).post(f"{path}/launch")
    assert response.is_success, response.text
    job_path = f"/api/v2/job/{wait_for_schedule_run(admin, schedule['id'])['lastJob']}"

    job = session.get(job_path).json()
    assert (job["user"], job["may_decide"]) == ("Schedule Service", False)
    assert set(job["requested_by"]) == {username, other_user.username}
    for client in session, key, other_user:
        assert client.post(f"{job_path}/approve").status_code == 403
    assert create_user_client(stack, *GROUPS).post(f"{job_path}/approve").status_code == 200
    assert wait_for_job(admin, job["id"])["status"] == "success"


def test_allow_self_lets_a_requester_approve(stack, admin, add_form, upstream):
    form = create_tool_form(
        admin, add_form, upstream, approval={"roles": ["operator"], "allowSelf": True}
    )
    session = create_signed_in_client(stack, **create_password_user(admin, groups=GROUPS))
    schedule_id = create_schedule(session, form)["id"]
    session.post(f"/api/v2/schedule/{schedule_id}/launch")
    job_id = wait_for_schedule_run(admin, schedule_id)["lastJob"]
    assert session.post(f"/api/v2/job/{job_id}/approve").status_code == 200


def test_repeating_another_users_run_is_confirmed_and_recorded(
    stack, admin, operator, add_form, upstream, wait_until
):
    planned = plan_run(operator, create_tool_form(admin, add_form, upstream), seconds=0)
    first_job_id, other_user = (
        wait_for_schedule_run(operator, planned["id"])["lastJob"],
        create_user_client(stack, *GROUPS),
    )
    path = f"/api/v2/schedule/{planned['id']}/launch"
    for body in {}, {"run_as": other_user.username}:
        response = other_user.post(path, json=body)
        assert response.status_code == 409
        assert response.json()["details"] == {"runsAs": operator.username}
    assert other_user.post(path, json={"run_as": operator.username}).status_code == 200
    wait_until(lambda: len(upstream.requests) == 2)
    job = wait_for_job(operator, wait_for_schedule_run(operator, planned["id"])["lastJob"])
    assert job["id"] != first_job_id
    assert (job["user"], job["triggered_by"]) == (operator.username, other_user.username)


@pytest.mark.parametrize("has_user_id", [True, False])
def test_a_reused_username_inherits_no_planned_work(stack, admin, add_form, upstream, has_user_id):
    username = create_user_client(stack, *GROUPS).username
    key = create_key_client(stack, admin, user=username, expires_at=format_future_time(3600))
    form = create_tool_form(admin, add_form, upstream)
    schedules = [plan_run(key, form), create_schedule(key, form), plan_run(key, form)]
    job_id = launch_form_job(
        key, create_tool_form(admin, add_form, upstream, approval={"roles": []})
    )
    if not has_user_id:
        stack.db.jobs.update_one({"_id": job_id}, {"$unset": {"user_id": True}})
        for document in stack.db.schedules.find({"owner.user": username}):
            edit_stored_request(stack, admin, document["_id"], lambda each: each.pop("owner_id"))
    control_id = schedules.pop()["id"]
    admin.post(f"/api/v2/schedule/{control_id}/launch")
    assert wait_for_schedule_run(admin, control_id)["status"] == "success"

    # Like a purged key, one that has no user is not revoked when the user is deleted.
    assert admin.patch(f"/keys/{key.record['id']}", json={"user": None}).is_success
    assert admin.post(f"/users/{username}/revoke").is_success
    assert_created(admin.post("/users", json={"username": username}))
    successor = create_key_client(stack, admin, user=username)
    assert call_form_tool(successor, "list_schedules")["schedules"] == []
    assert call_form_tool(successor, "get_job", id=job_id)["code"] == "access_denied"
    for schedule in schedules:
        assert admin.post(f"/api/v2/schedule/{schedule['id']}/launch").status_code == 200
        assert wait_for_schedule_run(admin, schedule["id"])["output"].endswith(
            "who started this was deleted."
        )
    admin.post(f"/api/v2/job/{job_id}/approve")
    assert wait_for_job(admin, job_id)["message"] == "The user who started this was deleted."
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("has_user_id", [True, False])
def test_a_reused_username_inherits_no_records(
    stack, admin, operator, add_form, upstream, has_user_id
):
    user, form = (
        create_user_client(stack, *GROUPS),
        add_form(build_field("note"), build_field("doc", "file")),
    )
    arguments = {"form": form, "name": "weekly"}
    stored_id = call_form_tool(user, "store_job", **arguments, values={"note": "a"})["id"]
    upload = user.post("/api/v2/job/upload", files={"file": ("a", b"words")}).json()
    approval_form = create_tool_form(admin, add_form, upstream, approval={"roles": ["operator"]})
    decided_id = launch_form_job(operator, approval_form)
    assert user.post(f"/api/v2/job/{decided_id}/reject").status_code == 200
    schedule_id = create_schedule(user, create_tool_form(admin, add_form, upstream))["id"]
    user.post(f"/api/v2/schedule/{schedule_id}/launch")
    job_ids = [
        decided_id,
        wait_for_schedule_run(admin, schedule_id)["lastJob"],
        launch_form_job(user, approval_form),
    ]
    assert admin.post(f"/api/v2/job/{job_ids[-1]}/reject").status_code == 200
    if not has_user_id:
        for collection in stack.db.jobs, stack.db.stored_jobs, stack.db.uploads:
            query = {"account": f"local/{user.username}"}
            collection.update_many(query, {"$unset": {"user_id": True}})

    def get_access(client):
        body = {"form": form, "values": {"doc": upload}}
        paths = [f"stored-jobs/{stored_id}", *(f"job/{job_id}" for job_id in job_ids)]
        return [
            client.post("/api/v2/tools/resolve_field", json=body).json()["complete"],
            bool(call_form_tool(client, "list_stored_jobs")["storedJobs"]),
            "values" in call_form_tool(client, "get_stored_job", **arguments),
            *(client.get(f"/api/v2/{path}").is_success for path in paths),
        ]

    assert get_access(user) == [True] * 7
    assert admin.post(f"/users/{user.username}/revoke").is_success
    assert_created(admin.post("/users", json={"username": user.username, "groups": GROUPS}))
    successor = create_key_client(stack, admin, user=user.username)
    assert get_access(successor) == [False] * 7
    assert call_form_tool(successor, "store_job", **arguments, values={})["id"] != stored_id
    assert call_form_tool(successor, "store_job", **arguments, values={})["code"] == "conflict"
    assert call_form_tool(admin, "get_stored_job", id=stored_id)["values"] == {"note": "a"}
