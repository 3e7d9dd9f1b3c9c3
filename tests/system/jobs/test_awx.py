"""AWX's event truncation, credential rules, sliced jobs and workflows."""

import pytest
from aiohttp import web

from tests.harness.awx import CREDENTIALS, FakeAwx
from tests.harness.forms import build_field, call_form_tool
from tests.harness.jobs import create_credential, launch_form_job, run_job, wait_for_job
from tests.harness.polling import wait_until


@pytest.fixture
def awx(upstream):
    return FakeAwx(upstream)


@pytest.fixture
def add_awx_form(admin, add_form, upstream):
    server = create_credential(admin, host=upstream.url, password="awx-token-1")
    return lambda template, *fields, **properties: add_form(
        *fields, type="awx", template=template, awx=server, **properties
    )


@pytest.fixture(params=["sliced", "workflow"])
def workflow_form(request, awx, add_awx_form):
    awx.template["job_slice_count"] = 3
    return add_awx_form("Deploy web" if request.param == "sliced" else "Release", limit="web")


def test_a_long_event_is_complete_and_masked(operator, awx, add_awx_form):
    password = "a-password-that-spans-index-1024"
    awx.add_output_event(1, f"{'x' * 1010} {password} end")
    form_name = add_awx_form("Deploy web", build_field("password", "password"))
    output = run_job(operator, form_name, {"password": password})["output"]
    assert f"{'x' * 1010} [secret] end\n" in output


@pytest.mark.parametrize(
    ("defaults", "requested", "expected"),
    [
        (["ssh"], ["cloud"], ["ssh", "cloud"]),
        (["ssh", "cloud", "vault a"], ["other ssh"], ["cloud", "vault a", "other ssh"]),
        (["vault a"], ["vault b"], ["vault a", "vault b"]),
        (["ssh", "cloud"], ["ssh"], []),
    ],
)
def test_credentials_are_merged_by_type(operator, awx, add_awx_form, defaults, requested, expected):
    awx.template_credentials = [CREDENTIALS[form_name] for form_name in defaults]
    run_job(operator, add_awx_form("Deploy web", awxCredentials=requested))
    expected_ids = [CREDENTIALS[form_name]["id"] for form_name in expected]
    assert awx.launches[0].json().get("credentials", []) == expected_ids


def test_a_workflow_job_has_the_output_of_each_child(operator, awx, workflow_form):
    parent = awx.workflow_job
    parent["status"] = "running"
    first_child = awx.add_job(51, status="running", parent=parent)
    awx.add_output_event(1, "first", 51)
    job_id = launch_form_job(operator, workflow_form)
    wait_until(lambda: call_form_tool(operator, "get_job", id=job_id)["output"].endswith("first\n"))
    awx.remaining_failure_count = 2
    awx.add_job(52, "workflow_approval", parent=parent)
    nested = awx.add_job(53, "workflow_job", parent=parent)
    awx.add_job(54, parent=nested)
    awx.add_output_event(1, "nested awx-token-1", 54)
    awx.add_output_event(2, "second", 51)
    first_child["status"] = parent["status"] = "successful"
    job = wait_for_job(operator, job_id)
    assert job["status"] == "success"
    assert (
        "AWX workflow job 50 was launched.\n"
        "AWX job 51 (Node 51):\nfirst\nsecond\nAWX job 51 ended as successful.\n"
        "AWX workflow approval 52 (Node 52):\nAWX workflow approval 52 ended as successful.\n"
        "AWX workflow job 53 (Node 53):\n"
        "AWX job 54 (Node 54):\nnested [secret]\nAWX job 54 ended as successful.\n"
        "AWX workflow job 53 ended as successful.\n"
    ) in job["output"]
    assert [request.json()["limit"] for request in awx.launches] == ["web"]


@pytest.mark.parametrize(("status", "expected"), [("successful", "success"), ("failed", "failed")])
def test_workflow_job_determines_the_status(
    operator, awx, upstream, add_awx_form, status, expected
):
    awx.workflow_job["status"] = status
    awx.add_job(51, parent=awx.workflow_job)
    awx.add_job(52, status="failed", parent=awx.workflow_job)
    upstream.on("/api/v2/jobs/51/", lambda _: web.Response(status=403))
    output = run_job(operator, add_awx_form("Release"), status=expected)["output"]
    assert "AWX job 51 cannot be read" in output and "AWX job 52 ended as failed" in output


def test_an_abort_cancels_the_workflow_job(operator, awx, workflow_form):
    awx.workflow_job["status"] = "running"
    child = awx.add_job(51, status="running", parent=awx.workflow_job)
    job_id = launch_form_job(operator, workflow_form)
    wait_until(lambda: "Node 51" in call_form_tool(operator, "get_job", id=job_id)["output"])
    operator.post(f"/api/v2/job/{job_id}/abort")
    assert wait_for_job(operator, job_id)["status"] == "aborted"
    assert awx.workflow_job["status"] == child["status"] == "canceled"


@pytest.mark.parametrize(
    ("template", "properties", "expected"),
    [
        ("Release", {"check": True}, "would ignore job_type"),
        ("Release", {"awxCredentials": ["ssh"]}, "would ignore credential"),
        ("Release", {"limit": "web"}, "'Deploy web' would ignore limit"),
        ("Absent", {}, "no job template or workflow template named 'Absent'"),
    ],
)
def test_an_invalid_workflow_launch_is_not_sent(
    operator, awx, add_awx_form, template, properties, expected
):
    awx.template["ask_limit_on_launch"] = False
    job = run_job(operator, add_awx_form(template, **properties), status="failed")
    assert expected in job["output"] and not awx.launches
