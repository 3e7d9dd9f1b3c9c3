from tests.harness.forms import call_form_tool, make_unique_name
from tests.harness.jobs import (
    create_tool_form,
    format_future_time,
    run_job,
    wait_for_schedule_run,
)


def test_jobs_and_planned_runs_belong_to_their_end_user(stack, admin, add_form, upstream, operator):
    form = create_tool_form(admin, add_form, upstream)
    ada, ben = (
        stack.create_client(
            headers={**operator.headers, "Sidelane-End-User": make_unique_name("u")}
        )
        for _ in range(2)
    )
    job_id = run_job(ada, form)["id"]
    plan = {"form": form, "values": {}, "name": form, "run_at": format_future_time(0)}
    schedule_id = call_form_tool(ada, "plan_job", **plan)["id"]
    assert wait_for_schedule_run(ada, schedule_id)["status"] == "success"

    for other in ben, operator:
        assert call_form_tool(other, "get_job", id=job_id)["code"] == "access_denied"
        assert "code" in call_form_tool(other, "get_schedule", id=schedule_id)
    query = {"end_user": ada.headers["Sidelane-End-User"]}
    usage = admin.get("/usage", params=query).json()["data"]
    assert [row["calls"] for row in usage if row["tool"].startswith("api__")] == [2]
    assert admin.get("/audit", params=query | {"type": "job.changed"}).json()["data"]
