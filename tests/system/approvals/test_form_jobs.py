"""A policy's approval in a form's job, and of a form's launch."""

import json

import pytest
import yaml

from tests.harness.api import create_connector, create_key_client
from tests.harness.composite_tools import create_record
from tests.harness.forms import build_field, call_form_tool, make_unique_name, write_yaml
from tests.harness.jobs import create_tool_form, format_future_time, launch_form_job, wait_for_job
from tests.harness.policies import build_header, create_policy
from tests.harness.polling import wait_until


class JobScenario:
    """Connectors and policies with unique names, since forms exist in one organisation."""

    def __init__(self, stack, admin, upstream):
        self.admin, self.upstream, self.paths = admin, upstream, []
        self.reviewer = create_key_client(
            stack, admin, name=make_unique_name("reviewer"), scopes=["approve"]
        )
        self.free_tool, self.held_tool = map(self._create_tool, ("free", "held"))

    def _create_tool(self, path):
        name, parameters = make_unique_name(path), {"type": "object", "properties": {"pin": {}}}
        url = f"{self.upstream.url}/{path}"
        create_connector(self.admin, url, name, parameters=parameters, request={"method": "POST"})
        return f"api__{name}"

    def add_policy(self, tool, when="true", effect="require_approval"):
        name = make_unique_name("rule")
        create_policy(self.admin, [tool], when, effect, name)
        self.paths.append(f"/policies/{name}")

    def wait_for_approval(self, tool):
        query = {"status": "pending", "tool": tool}
        return wait_until(lambda: self.reviewer.get("/approvals", params=query).json()["data"])[0]

    def approve(self, approval):
        body = {"payload_hash": approval["payload_hash"]}
        self.reviewer.post(f"/approvals/{approval['id']}/approve", json=body).raise_for_status()

    def wait_for_suspension(self, approval):
        path = f"/runs/{approval['parent']}"
        wait_until(lambda: self.admin.get(path).json()["status"] == "awaiting_approval")

    @property
    def called_paths(self):
        return [request.path for request in self.upstream.requests]


@pytest.fixture
def jobs(stack, admin, upstream):
    scenario = JobScenario(stack, admin, upstream)
    yield scenario
    for path in scenario.paths:
        admin.delete(path)


def add_steps_form(add_form, *tools):
    steps = [
        {"name": f"s{index}", "type": "tool", "tool": tool} for index, tool in enumerate(tools)
    ]
    return add_form(type="multistep", steps=steps)


def test_job_waits_for_each_approval_and_repeats_no_step(jobs, admin, add_form):
    jobs.add_policy(jobs.held_tool)
    form = add_steps_form(add_form, jobs.free_tool, jobs.held_tool, jobs.held_tool)
    job_id = launch_form_job(admin, form)
    for held_count in range(2):
        approval = jobs.wait_for_approval(jobs.held_tool)
        jobs.wait_for_suspension(approval)
        assert jobs.called_paths == ["/free"] + ["/held"] * held_count
        assert approval["id"] in call_form_tool(admin, "get_job", id=job_id)["output"]
        jobs.approve(approval)
    job = wait_for_job(admin, job_id)
    assert [entry["status"] for entry in (job, *job["subjobs"])] == ["success"] * 4
    assert jobs.called_paths == ["/free", "/held", "/held"]


def test_planned_job_is_created_once(jobs, admin, add_form):
    jobs.add_policy(jobs.held_tool)
    form = add_form(type="tool", tool=jobs.held_tool)
    request = {"form": form, "values": {}}
    create_record(admin, "schedules", run_at=format_future_time(0), request=request)
    approval = jobs.wait_for_approval(jobs.held_tool)
    jobs.wait_for_suspension(approval)
    jobs.approve(approval)
    wait_until(lambda: jobs.called_paths)
    [job] = admin.get("/api/v2/job", params={"form": form}).json()["records"]
    assert wait_for_job(admin, job["id"])["status"] == "success"


@pytest.mark.parametrize(("action", "status"), [("reject", "failed"), ("abort", "aborted")])
def test_waiting_job_is_rejected_or_aborted(jobs, admin, add_form, action, status):
    jobs.add_policy(jobs.held_tool)
    job_id = launch_form_job(admin, add_form(type="tool", tool=jobs.held_tool))
    approval = jobs.wait_for_approval(jobs.held_tool)
    jobs.wait_for_suspension(approval)
    if action == "reject":
        jobs.reviewer.post(f"{approval['url']}/reject", json={"reason": "Not today."})
    else:
        admin.post(f"/api/v2/job/{job_id}/abort").raise_for_status()
    job = wait_for_job(admin, job_id)
    assert (job["status"], "Not today." in job["output"]) == (status, action == "reject")
    assert jobs.reviewer.get(approval["url"]).json()["status"] in ("rejected", "expired")
    assert not jobs.called_paths


def test_job_shares_the_mark_with_the_conversation_that_launched_it(jobs, admin, add_form):
    jobs.add_policy(jobs.free_tool, effect="mark_untrusted")
    jobs.add_policy(jobs.held_tool, "conversation.untrusted", "deny")
    read, send = (add_form(type="tool", tool=tool) for tool in (jobs.free_tool, jobs.held_tool))

    def run_job(form, conversation):
        body = {"formName": form, "rawFormData": {}}
        job = admin.post("/api/v2/job", json=body, headers=build_header(read + conversation))
        return wait_for_job(admin, job.json()["id"])["status"]

    statuses = [run_job(read, "a"), run_job(send, "a"), run_job(send, "b")]
    assert statuses == ["success", "failed", "success"]


def test_reviewer_sees_no_password_whatever_its_field_is_called(jobs, admin, add_form, leaks):
    pin, alias = leaks.create_canary("pin"), make_unique_name("alias")
    create_record(admin, "aliases", name=alias, tool=jobs.held_tool)
    form = add_form(build_field("pin", "password"), type="tool", tool=f"alias__{alias}")
    jobs.add_policy(jobs.held_tool)
    jobs.add_policy("forms__launch_job", f"has(arguments.form) && arguments.form == '{form}'")
    body = {"formName": form, "rawFormData": {"pin": pin}}
    pinned = {"expectedPayloadHash": resolve_payload_hash(admin, form, pin=pin)}
    body |= pinned
    launch_id = admin.post("/api/v2/job", json=body).json()["details"]["approval_id"]
    assert "has not run" in call_form_tool(admin, "launch_job", form=form, **pinned)["message"]
    launch = jobs.reviewer.get(f"/approvals/{launch_id}").json()
    jobs.approve(launch)
    job_id = admin.post("/api/v2/job", json=body).json()["id"]
    call = jobs.wait_for_approval(f"alias__{alias}")
    assert call["arguments"].keys() == call["target"]["arguments"].keys() == {"pin"}
    assert pin not in json.dumps([launch, call])
    jobs.approve(call)
    assert wait_for_job(admin, job_id)["status"] == "success"
    assert jobs.upstream.requests[0].json() == {"pin": pin}
    leaks.assert_no_leaks()


def test_reviewer_sees_no_password_in_a_catalogue_call_or_yaml_text(jobs, admin, add_form, leaks):
    pin = leaks.create_canary("pin")
    fields = build_field("pin", "password"), build_field("note")
    form = add_form(*fields, type="tool", tool=jobs.free_tool)
    jobs.add_policy("forms__*", f"has(arguments.form) && arguments.form == '{form}'")
    arguments = {"form": form, "values": {"pin": pin, "note": "visible"}}
    arguments["expectedPayloadHash"] = "unverified until the launch"
    schedule = {"form": form, "name": make_unique_name("s"), "cron": "0 0 1 1 *"}

    launch = admin.post("/tools/forms__launch_job/call", json={"arguments": arguments}).json()
    held_ids = [launch["approval_id"]]
    for text in f"pin: {pin}\nnote: visible", f"[pin: {pin}":
        response = admin.post("/api/v2/schedule", json=schedule | {"extra_vars": text})
        held_ids.append(response.json()["details"]["approval_id"])

    views = [jobs.reviewer.get(f"/approvals/{held_id}").text for held_id in held_ids]
    assert ["visible" in view for view in views] == [True, True, False]
    leaks.assert_no_leaks(also={"reviewer": views})


def test_reviewer_sees_no_password_in_a_call_of_the_script_of_a_job(jobs, admin, add_form, leaks):
    pin, script = leaks.create_canary("pin"), make_unique_name("script")
    source = f"await call_tool('{jobs.held_tool}', {{'pin': 'pin=' + arguments['pin']}})"
    parameters = {"type": "object", "properties": {"pin": {}}}
    create_record(
        admin, "scripts", name=script, source=source, tools=[jobs.held_tool], parameters=parameters
    )
    form = add_form(build_field("pin", "password"), type="tool", tool=f"script__{script}")
    jobs.add_policy(jobs.held_tool)

    job = admin.post("/api/v2/job", json={"formName": form, "rawFormData": {"pin": pin}}).json()
    call = jobs.wait_for_approval(jobs.held_tool)
    jobs.approve(call)

    assert call["arguments"] == {"pin": "pin=[secret]"}
    assert wait_for_job(admin, job["id"])["status"] == "success"
    assert jobs.upstream.requests[0].json() == {"pin": f"pin={pin}"}
    leaks.assert_no_leaks()


@pytest.mark.parametrize("effect", ["require_approval", "deny"])
def test_policy_does_not_apply_to_the_list_of_waiting_jobs(jobs, admin, add_form, upstream, effect):
    form_name = create_tool_form(admin, add_form, upstream, approval={"roles": []})
    job_id = call_form_tool(admin, "launch_job", form=form_name)["id"]
    jobs.add_policy("forms__*", effect=effect)
    pending = admin.get("/approvals", params={"status": "pending"}).json()["data"]
    assert f"job_{job_id}" in [approval["id"] for approval in pending]
    assert admin.get("/approvals", params={"tool": "forms__list_approvals"}).json()["data"] == []


def edit_form(admin, forms_dir, form, old_text, new_text):
    def get_fingerprint():
        return call_form_tool(admin, "resolve_field", form=form).get("formFingerprint")

    path, fingerprint = forms_dir / "forms" / f"{form}.yaml", get_fingerprint()
    write_yaml(path, yaml.safe_load(path.read_text().replace(old_text, new_text)))
    wait_until(lambda: get_fingerprint() not in (None, fingerprint))


def resolve_payload_hash(admin, form, **values):
    return call_form_tool(admin, "resolve_field", form=form, values=values)["payloadHash"]


def post_launch(admin, entry_point, form, **options):
    """Return the error code or None, and the body without its envelope."""
    arguments = {"form": form, **options}
    if entry_point == "rest":
        body = admin.post("/api/v2/job", json={"formName": form, **options}).json()
    elif entry_point == "tools":
        body = admin.post("/api/v2/tools/launch_job", json=arguments).json()
    else:
        body = admin.post("/tools/forms__launch_job/call", json={"arguments": arguments}).json()
    body = body.get("structured_content") or body | (body.get("details") or {})
    return body.get("code"), body


def hold_form_calls(jobs, form):
    jobs.add_policy("forms__launch_job", f"has(arguments.form) && arguments.form == '{form}'")


def approve_launch(jobs, body):
    jobs.approve(jobs.reviewer.get(f"/approvals/{body['approval_id']}").json())


@pytest.mark.parametrize("entry_point", ["rest", "tools", "catalogue"])
def test_held_launch_requires_payload_hash(jobs, admin, add_form, entry_point):
    form = add_form(build_field("pin", default="first"), type="tool", tool=jobs.free_tool)
    hold_form_calls(jobs, form)
    code, body = post_launch(admin, entry_point, form)
    assert code == "invalid_request"
    assert "expectedPayloadHash" in json.dumps(body)


@pytest.mark.parametrize("entry_point", ["rest", "catalogue"])
def test_form_edit_requires_new_approval(jobs, admin, add_form, forms_dir, entry_point):
    form = add_form(build_field("pin", default="first"), type="tool", tool=jobs.free_tool)
    hold_form_calls(jobs, form)
    options = {"expectedPayloadHash": resolve_payload_hash(admin, form)}
    approve_launch(jobs, post_launch(admin, entry_point, form, **options)[1])

    edit_form(admin, forms_dir, form, jobs.free_tool, jobs.held_tool)
    code, body = post_launch(admin, entry_point, form, **options)
    assert code == "approval_required"

    approve_launch(jobs, body)
    job_id = post_launch(admin, entry_point, form, **options)[1]["id"]
    assert wait_for_job(admin, job_id)["status"] == "success"
    assert jobs.called_paths == ["/held"]


def test_changed_default_is_not_launched(jobs, admin, add_form, forms_dir):
    form = add_form(build_field("pin", default="first"), type="tool", tool=jobs.free_tool)
    hold_form_calls(jobs, form)
    options = {"expectedPayloadHash": resolve_payload_hash(admin, form)}
    edit_form(admin, forms_dir, form, "first", "second")
    approve_launch(jobs, post_launch(admin, "catalogue", form, **options)[1])
    assert post_launch(admin, "catalogue", form, **options)[0] == "payload_mismatch"
    assert not jobs.called_paths


def test_form_that_allows_payload_change_is_held_without_hash(jobs, admin, add_form):
    form = add_form(type="tool", tool=jobs.free_tool, allowPayloadChange=True)
    hold_form_calls(jobs, form)
    approve_launch(jobs, post_launch(admin, "rest", form)[1])
    assert wait_for_job(admin, post_launch(admin, "rest", form)[1]["id"])["status"] == "success"


def test_held_plan_and_changed_relaunch_require_payload_hash(jobs, admin, add_form):
    form = add_form(build_field("pin", default="first"), type="tool", tool=jobs.free_tool)
    job_id = launch_form_job(admin, form)
    wait_for_job(admin, job_id)
    jobs.add_policy("forms__relaunch_job", f"arguments.id == {job_id}")
    jobs.add_policy("forms__plan_job", f"arguments.form == '{form}'")

    plan = call_form_tool(admin, "plan_job", form=form, name=form, run_at=format_future_time(3600))
    relaunch = call_form_tool(admin, "relaunch_job", id=job_id, values={"pin": "second"})
    replay = call_form_tool(admin, "relaunch_job", id=job_id)

    assert "needs expectedPayloadHash" in plan["message"]
    assert "needs expectedPayloadHash" in relaunch["message"]
    assert "has not run" in replay["message"]


def test_alias_of_launch_requires_payload_hash(jobs, admin, add_form):
    form, alias = add_form(type="tool", tool=jobs.free_tool), make_unique_name("alias")
    create_record(admin, "aliases", name=alias, tool="forms__launch_job")
    jobs.add_policy(f"alias__{alias}")
    response = admin.post(f"/tools/alias__{alias}/call", json={"arguments": {"form": form}})
    assert "needs expectedPayloadHash" in response.text
