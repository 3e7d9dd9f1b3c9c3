"""Multistep forms, approvals and AWX."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.harness.api import assert_created, create_key_client
from tests.harness.awx import FakeAwx
from tests.harness.forms import build_field, call_form_tool, create_user_client, make_unique_name
from tests.harness.jobs import (
    build_debug_task,
    build_shell_task,
    create_credential,
    create_tool_form,
    launch_form_job,
    run_job,
    wait_for_job,
)
from tests.harness.polling import wait_until


@pytest.fixture
def make_step(admin, upstream):
    """Return a factory of steps, each of which posts to the path `/NAME`."""

    def build_step(name, **properties):
        connector = {"name": make_unique_name(name), "http_url": f"{upstream.url}/{name}"}
        assert_created(
            admin.post("/api_connectors", json=connector | {"request": {"method": "POST"}})
        )
        return {"name": name, "type": "tool", "tool": f"api__{connector['name']}", **properties}

    upstream.on("/bad", lambda request: web.Response(status=500))
    return build_step


def list_request_paths(upstream):
    return [request.path[1:] for request in upstream.requests]


def test_steps_run_sequentially(operator, add_form, add_playbook, tmp_path):
    write = add_playbook(build_shell_task(f"sleep 0.5; echo {{{{ word }}}} > {tmp_path}/note"))
    read = add_playbook(build_debug_task(f"read {{{{ lookup('file', '{tmp_path}/note') }}}}"))
    steps = [
        {"name": "write", "type": "ansible", "playbook": write, "key": "first"},
        {"name": "read", "type": "ansible", "playbook": read},
    ]
    name = add_form(build_field("word", model="first.word"), type="multistep", steps=steps)
    job = run_job(operator, name, {"word": "hello"})
    assert job["output"].endswith("ok=2 failed=0 skipped=0\n")
    second = call_form_tool(operator, "get_job", id=job["subjobs"][1]["id"])
    assert second["parent_id"] == job["id"] and "read hello" in second["output"]


@pytest.mark.parametrize(
    ("continue_on_failure", "status", "expected_paths"),
    [(False, "failed", ["bad", "tidy"]), (True, "warning", ["bad", "next", "tidy"])],
)
def test_continue_and_always_control_steps_after_a_failure(
    operator, add_form, make_step, upstream, continue_on_failure, status, expected_paths
):
    steps = [
        make_step("bad", **{"continue": continue_on_failure}),
        make_step("next"),
        make_step("extra", ifExtraVar="more", tool="api__absent"),
    ]
    steps.append(make_step("tidy", always=True))
    run_job(operator, add_form(type="multistep", steps=steps), status=status)
    assert list_request_paths(upstream) == expected_paths


def test_the_output_of_an_ended_job_has_its_last_line(admin, operator, add_form, upstream):
    name = create_tool_form(admin, add_form, upstream, approval={"roles": []})

    def wait_for_final_output(job_id):
        def get_final_page():
            page = operator.get(f"/api/v2/job/{job_id}/output").json()
            return page["done"] and page

        return wait_until(get_final_page, interval=0)["output"]

    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            job_id = launch_form_job(operator, name)
            pages = pool.map(wait_for_final_output, [job_id] * 4)
            assert admin.post(f"/api/v2/job/{job_id}/reject").is_success
            assert all("Rejected by" in page for page in pages)


def test_job_requires_approval_by_another_user(stack, admin, operator, add_form, upstream):
    approval = {"message": "Remove $(vm)?", "roles": ["operator"], "notifications": ["a@x.test"]}
    notifications = {"recipients": ["b@x.test"], "onStatus": ["success"]}
    name = create_tool_form(
        admin, add_form, upstream, build_field("vm"), approval=approval, notifications=notifications
    )
    approver, unrelated_user = (
        create_user_client(stack, "local/operators"),
        create_user_client(stack),
    )
    first, second = (launch_form_job(operator, name, {"vm": vm}) for vm in "ab")
    pending_jobs = approver.get("/api/v2/job/approvals", params={"form": name}).json()["records"]
    assert [job["approval"]["message"] for job in pending_jobs] == ["Remove b?", "Remove a?"]
    for user in operator, unrelated_user:
        assert user.post(f"/api/v2/job/{first}/approve").status_code == 403
    assert not upstream.requests

    assert approver.post(f"/api/v2/job/{second}/reject").status_code == 200
    assert approver.post(f"/api/v2/job/{second}/approve").status_code == 409
    assert [approver.post(f"/api/v2/job/{first}/approve").status_code for _ in "12"] == [200, 409]
    assert [wait_for_job(approver, job_id)["status"] for job_id in (first, second)] == [
        "success",
        "rejected",
    ]
    assert [request.json() for request in upstream.requests] == [{"vm": "a"}]

    def list_job_events():
        changes = [
            event["data"] for event in stack.list_events() if event["type"].endswith("job.changed")
        ]
        return [
            (event["action"], event["recipients"]) for event in changes if event["job"] == first
        ]

    expected = [("launch", []), ("wait", ["a@x.test"]), ("approve", []), ("end", ["b@x.test"])]
    wait_until(lambda: list_job_events() == expected)


@pytest.mark.parametrize("group", ["local/operators", "local/admins"])
def test_key_cannot_approve_its_own_launch(stack, admin, add_form, upstream, group):
    approval = {"roles": ["operator"], "allowSelf": True}
    agent = create_user_client(stack, group)
    job_id = launch_form_job(agent, create_tool_form(admin, add_form, upstream, approval=approval))
    assert agent.post(f"/api/v2/job/{job_id}/approve").status_code == 403
    assert not agent.get(f"/api/v2/job/{job_id}").json()["may_decide"]
    other_key = create_key_client(stack, admin, user=agent.username)
    assert other_key.post(f"/api/v2/job/{job_id}/approve").status_code == 200
    assert wait_for_job(agent, job_id)["status"] == "success"


def test_each_step_requires_a_separate_approval(admin, operator, add_form, make_step, upstream):
    approval_properties = {"approval": {"roles": []}}
    steps = [
        make_step("one"),
        make_step("two", **approval_properties),
        make_step("three", **approval_properties),
    ]
    job_id = launch_form_job(operator, add_form(type="multistep", steps=steps))
    for expected_paths, pending_step in (["one"], "two"), (["one", "two"], "three"):
        job = wait_for_job(operator, job_id)
        assert (job["status"], job["step"], list_request_paths(upstream)) == (
            "approve",
            pending_step,
            expected_paths,
        )
        decision = (admin, "approve") if pending_step == "two" else (operator, "abort")
        assert decision[0].post(f"/api/v2/job/{job_id}/{decision[1]}").status_code == 200
    assert wait_for_job(operator, job_id)["status"] == "aborted" and list_request_paths(
        upstream
    ) == [
        "one",
        "two",
    ]


@pytest.fixture
def awx(upstream):
    return FakeAwx(upstream)


@pytest.fixture
def add_awx_form(admin, add_form, upstream):
    server = create_credential(admin, host=upstream.url, password="awx-token-1")
    return lambda *fields, **properties: add_form(
        build_field("n"), *fields, type="awx", template="Deploy web", awx=server, **properties
    )


def test_awx_template_is_launched_and_polled(operator, awx, add_awx_form):
    name = add_awx_form(inventory="Prod", limit="web", check=True, awxCredentials=["ssh"])
    awx.job["status"], awx.remaining_failure_count = "running", 2
    awx.add_output_event(1, "\x1b[0;32mone\x1b[0m")
    awx.add_output_event(3, "three")
    job_id = launch_form_job(operator, name, {"n": "5"})
    wait_until(lambda: call_form_tool(operator, "get_job", id=job_id)["output"].endswith("one\n"))
    awx.add_output_event(2, "two awx-token-1")
    awx.add_output_event(4, "four")
    awx.job["status"] = "successful"
    job = wait_for_job(operator, job_id)
    assert job["status"] == "success" and "one\ntwo [secret]\nthree\nfour\n" in job["output"]
    (request,) = awx.launches
    launch_body = request.json()
    assert request.headers["Authorization"] == "Bearer awx-token-1"
    assert launch_body.pop("extra_vars")["n"] == "5"
    assert launch_body == {"inventory": 3, "credentials": [5], "limit": "web", "job_type": "check"}


def test_a_template_that_would_ignore_the_limit_is_not_launched(operator, awx, add_awx_form):
    awx.template["ask_limit_on_launch"] = False
    assert "ignore limit" in run_job(operator, add_awx_form(limit="web"), status="failed")["output"]
    assert not awx.launches


def test_template_whose_survey_would_drop_a_variable_is_not_launched(operator, awx, add_awx_form):
    awx.template |= {"ask_variables_on_launch": False, "survey_enabled": True}
    name = add_awx_form(build_field("dry_run"))
    failed_job = run_job(operator, name, {"n": "1", "dry_run": "yes"}, status="failed")
    assert "ignore the variable dry_run." in failed_job["output"] and not awx.launches
    run_job(operator, name, {"n": "1"})


def test_upload_without_a_playbook_step_is_rejected(operator, add_awx_form):
    record = operator.post("/api/v2/job/upload", files={"file": ("a", b"words")}).json()
    body = {"formName": add_awx_form(build_field("doc", "file")), "files": {"doc": record}}
    assert operator.post("/api/v2/job", json=body).json()["code"] == "unsupported"


def test_verbose_is_added_after_the_hash_and_needs_its_option(
    stack, admin, operator, awx, add_awx_form
):
    awx.template["ask_verbosity_on_launch"] = True
    name = add_awx_form()
    payload_hash = call_form_tool(operator, "resolve_field", form=name)["payloadHash"]
    job = run_job(operator, name, verbose=True, expectedPayloadHash=payload_hash)
    assert job["extravars"]["__verbose__"] is True
    # A replay does not inherit verbose mode, and form values cannot enable it.
    wait_for_job(operator, call_form_tool(operator, "relaunch_job", id=job["id"])["id"])
    run_job(operator, name, {"__verbose__": True})
    raw_request = {"formName": name, "extravars": {"n": "1", "__verbose__": True}}
    wait_for_job(admin, admin.post("/api/v2/job", json=raw_request).json()["id"])
    launch_bodies = [request.json() for request in awx.launches]
    assert [
        (body.get("verbosity"), body["extra_vars"].get("__verbose__")) for body in launch_bodies
    ] == [
        (3, True),
        (None, None),
        (None, None),
        (3, True),
    ]

    restricted, verbose_form = (
        create_user_client(stack, "local/restricted"),
        add_awx_form(build_field("__verbose__", "checkbox")),
    )
    errors = [
        call_form_tool(restricted, "launch_job", form=verbose_form, values={"__verbose__": True}),
        restricted.post("/api/v2/job", json=raw_request | {"rawFormData": {}}).json(),
    ]
    assert ["allowVerboseMode" in str(body) for body in errors] == [True, True]
    run_job(restricted, verbose_form)


def test_non_abortable_job_runs_to_completion(operator, awx, add_awx_form):
    awx.job["status"] = "running"
    job_id = launch_form_job(operator, add_awx_form(abortable=False))
    wait_until(lambda: awx.launches)
    (run,) = operator.get("/runs").json()["data"]
    for path in f"/api/v2/job/{job_id}/abort", f"/runs/{run['id']}/cancel":
        assert operator.post(path).status_code == 409
    awx.job["status"] = "successful"
    assert wait_for_job(operator, job_id)["status"] == "success"


def test_an_abort_cancels_the_awx_job(operator, awx, add_awx_form):
    awx.job["status"] = "running"
    job_id = launch_form_job(operator, add_awx_form())
    wait_until(lambda: awx.launches)
    operator.post(f"/api/v2/job/{job_id}/abort")
    assert (wait_for_job(operator, job_id)["status"], awx.job["status"]) == ("aborted", "canceled")
