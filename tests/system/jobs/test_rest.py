"""The job routes under `/api/v2`."""

from tests.harness.forms import (
    build_field,
    build_subform,
    call_form_tool,
    create_user_client,
    make_unique_name,
)
from tests.harness.jobs import create_tool_form, run_job, wait_for_job
from tests.harness.polling import wait_until


def test_a_launch_is_built_from_the_form_data(stack, admin, operator, add_form, upstream):
    fields = [build_field("n", "number", required=True)]
    name = create_tool_form(admin, add_form, upstream, *fields)
    enforced = create_tool_form(admin, add_form, upstream, *fields, launchValidation="enforce")

    def submit_job(user, form=name, **body):
        return user.post("/api/v2/job", json={"formName": form, "extravars": {"n": "any"}, **body})

    response = submit_job(operator, rawFormData={})
    assert response.status_code == 422 and response.json()["details"]["missing"] == ["n"]
    assert (submit_job(operator).status_code, submit_job(admin, enforced).status_code) == (403, 422)
    job_id = submit_job(operator, rawFormData={"n": "5"}).json()["id"]
    wait_for_job(operator, job_id)
    wait_for_job(admin, submit_job(admin).json()["id"])
    for body in None, {"values": {"n": 6}}:
        wait_for_job(
            operator, operator.post(f"/api/v2/job/{job_id}/relaunch", json=body).json()["id"]
        )
    assert [request.json()["n"] for request in upstream.requests] == [5, "any", 5, 6]
    assert operator.get(f"/api/v2/job/{job_id}/rawformdata").json() == {"n": "5"}

    newest = operator.get("/api/v2/job?records=2").json()["records"]
    older = operator.get("/api/v2/job", params={"before": newest[-1]["id"]}).json()["records"]
    assert len(newest) == 2 and [job["id"] for job in older] == [job_id]
    reader = create_user_client(stack, policy={"tools": ["forms__get_job"]})
    assert reader.get("/api/v2/job").json() == {"count": 0, "records": []}
    assert submit_job(reader, rawFormData={"n": 1}).status_code == 403
    assert operator.get("/api/v2/job/first").status_code == 400
    assert stack.create_client("no-such-key").get("/api/v2/job").json()["code"] == "unauthenticated"
    assert operator.delete(f"/api/v2/job/{job_id}").status_code == 200
    assert operator.get(f"/api/v2/job/{job_id}").status_code == 404
    assert not stack.db.job_output.find_one({"job": job_id})


def test_overflowing_number_is_invalid_rather_than_null(operator, add_form):
    body = (
        f'{{"formName": "{add_form(build_field("n", "number"))}", "rawFormData": {{"n": 1e999}}}}'
    )
    assert operator.post("/api/v2/job", content=body).json()["details"]["invalid"] == ["n"]


def test_wizard_is_launched_with_all_steps(operator, add_form):
    first = build_subform(make_unique_name("step"), build_field("a"))
    steps = [{"subform": first["name"], "name": "one", "defaultModel": "part"}]
    name = add_form(wizard=steps, subforms=[first], approval={"roles": []})
    body = {"formName": name, "rawFormData": {"one": {"a": "1"}}}
    job_id = operator.post("/api/v2/job", json=body).json()["id"]
    assert operator.get(f"/api/v2/job/{job_id}?text=true").json()["extravars"]["part"] == {"a": "1"}
    operator.post(f"/api/v2/job/{job_id}/abort")
    assert (
        call_form_tool(operator, "relaunch_job", id=job_id, values={"one": {}})["code"]
        == "unsupported"
    )
    assert call_form_tool(operator, "relaunch_job", id=job_id, preview=True)["replayed"]


def test_long_output_is_paginated(admin, operator, add_form, upstream):
    text = "".join(f"line {n} é\n" for n in range(200_000))
    upstream.default = lambda request: text[:-1]
    job = run_job(operator, create_tool_form(admin, add_form, upstream))
    assert job["outputTruncated"] and text.endswith(job["output"])
    path, received, page = f"/api/v2/job/{job['id']}", text[:7], {"offset": 7, "done": False}
    while not page["done"]:
        page = operator.get(f"{path}/output", params={"offset": page["offset"]}).json()
        received += page["output"]
    assert received == text == operator.get(f"{path}/download").text
    assert operator.get(f"{path}?tail=1").json()["output"] == "line 199999 é\n"


def test_limits_and_retention(start_stack, add_form, upstream):
    env = {"SIDELANE_MAX_UPLOAD_BYTES": "10", "SIDELANE_JOB_RETENTION_DAYS": 2 / 86400}
    stack = start_stack(["gateway", "forms"], env | {"SIDELANE_UPLOAD_BYTES_PER_DAY": 3 * 2**16})
    admin = stack.create_client()

    def upload_file(size, user=admin):
        return user.post("/api/v2/job/upload", files={"file": ("a", b"x" * size)}).status_code

    assert [upload_file(size) for size in (0, 10, 11, 100_000)] == [200, 200, 413, 413]
    assert [upload_file(1), upload_file(1), upload_file(1, create_user_client(stack))] == [
        200,
        413,
        200,
    ]
    assert stack.db.uploads.count_documents({}) == 4
    assert admin.post("/api/v2/job/upload", json={}).status_code == 400
    name = add_form(build_field("text"), credentials={"db": "absent"})
    oversized = call_form_tool(admin, "launch_job", form=name, values={"text": "x" * 3_000_000})
    assert oversized["code"] == "invalid_request"
    run_job(admin, name, status="failed")
    wait_until(lambda: not stack.db.jobs.find_one() and not stack.db.job_output.find_one())
