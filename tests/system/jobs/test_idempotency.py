"""A request that is repeated with its Idempotency-Key starts one job."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.forms import build_field, call_form_tool, create_user_client, make_unique_name
from tests.harness.jobs import create_tool_form, format_future_time, run_job, wait_for_schedule_run


def post_with_key(client, path, body, key="key-1"):
    return client.post(f"/api/v2{path}", json=body, headers={"Idempotency-Key": key})


@pytest.fixture
def form(admin, add_form, upstream):
    return create_tool_form(admin, add_form, upstream, build_field("host", required=True))


def test_concurrent_duplicates_return_the_first_response(stack, operator, form):
    arguments = {"form": form, "values": {"host": "a"}}
    job_id = run_job(operator, form, {"host": "a"})["id"]
    requests = {
        "/job": {"formName": form, "rawFormData": {"host": "a"}},
        "/tools/launch_job": arguments,
        "/tools/relaunch_job": {"id": job_id},
        f"/job/{job_id}/relaunch": {},
        "/tools/plan_job": arguments
        | {"name": make_unique_name("p"), "run_at": format_future_time(900)},
    }
    for path, body in requests.items():
        with ThreadPoolExecutor(4) as pool:
            futures = [pool.submit(post_with_key, operator, path, body, path) for _ in range(4)]
        responses = [future.result() for future in futures]
        assert {(response.status_code, response.text) for response in responses} == {
            (200, responses[0].text)
        }
    assert stack.db.jobs.count_documents({"form": form}) == 5


def test_a_repeated_run_now_queues_one_run(stack, operator, form):
    arguments = {
        "form": form,
        "values": {"host": "a"},
        "name": make_unique_name("p"),
        "run_at": format_future_time(900),
    }
    schedule_id = call_form_tool(operator, "plan_job", **arguments)["id"]
    for _ in range(2):
        assert post_with_key(operator, f"/schedule/{schedule_id}/launch", {}).status_code == 200
        wait_for_schedule_run(operator, schedule_id)
    assert stack.db.runs.count_documents({"target": form}) == 1


def test_a_key_belongs_to_one_caller_and_one_accepted_request(stack, operator, form):
    def submit_job(client, key="key-1", **values):
        return post_with_key(client, "/job", {"formName": form, "rawFormData": values}, key)

    assert submit_job(operator).status_code == 422
    job_id = submit_job(operator, host="a").json()["id"]
    assert submit_job(operator, host="b").json()["code"] == "conflict"
    assert submit_job(create_user_client(stack), host="a").json()["id"] != job_id
    assert submit_job(operator, "k" * 1025, host="a").status_code == 400


def test_an_interrupted_request_is_not_run_again(stack, operator, form):
    body = {"formName": form, "rawFormData": {"host": "a"}}
    assert post_with_key(operator, "/job", body).status_code == 200
    stack.db.job_requests.update_one({"response": {"$regex": form}}, {"$set": {"response": None}})
    assert post_with_key(operator, "/job", body).json()["code"] == "outcome_unknown"
    assert stack.db.jobs.count_documents({"form": form}) == 1
