from tests.harness.api import (
    SECRET,
    STRING,
    assert_created,
    build_object_schema,
    call_tool_ok,
    create_connector,
)
from tests.harness.forms import (
    build_expression_field,
    build_field,
    call_form_tool,
    make_unique_name,
)
from tests.harness.jobs import (
    build_debug_task,
    build_shell_task,
    create_credential,
    create_tool_form,
    format_future_time,
    launch_form_job,
    list_playbook_processes,
    wait_for_job,
    wait_for_schedule_run,
)
from tests.harness.polling import wait_until


def test_job_passwords_are_not_returned_or_stored(
    stack, admin, add_form, add_playbook, leaks, tmp_path
):
    input_password, stored_password, ssh_password, token = (
        leaks.create_canary(n) for n in ("typed", "stored", "ssh", "token")
    )
    playbook = add_playbook(
        build_debug_task(
            "{{ pw }} {{ dsn | b64encode }} {{ db.password }} {{ ansible_password }} pin {{ pin }}"
        ),
        build_shell_task(f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"),
    )
    name = add_form(
        build_field("pw", "password"),
        build_field("pin", "password"),
        build_expression_field("dsn", "'db://u:$(pw)@host'"),
        playbook=playbook,
        credentials={"db": create_credential(admin, password=stored_password)},
        ansibleCredentials=create_credential(admin, user="u", password=ssh_password),
    )
    values = {"pw": input_password, "pin": "4711x"}
    job_id = launch_form_job(admin, name, values, verbose=True)
    wait_until(lambda: "pin [secret]" in call_form_tool(admin, "get_job", id=job_id)["output"])
    supervisor, ansible, *_ = list_playbook_processes(stack)
    observed = [supervisor.cmdline(), ansible.cmdline(), ansible.environ()]
    (tmp_path / "go").touch()
    schedule_arguments = {"form": name, "run_at": format_future_time(0)}
    planned = call_form_tool(
        admin, "plan_job", **schedule_arguments, name=make_unique_name("p"), values=values
    )
    extra_vars = values | {"dsn": "", "api_token": token}
    scheduled = call_form_tool(
        admin,
        "create_schedule",
        **schedule_arguments,
        name=make_unique_name("s"),
        extraVars=extra_vars,
    )
    results = [
        wait_for_job(admin, job_id),
        wait_for_schedule_run(admin, planned["id"]),
        wait_for_schedule_run(admin, scheduled["id"]),
    ]
    assert [result["status"] for result in results] == ["success"] * 3
    observed += [
        results,
        call_form_tool(admin, "relaunch_job", id=job_id, preview=True),
        call_form_tool(admin, "relaunch_job", id=results[2]["lastJob"], preview=True),
        call_form_tool(admin, "store_job", form=name, name="s", values=values),
        admin.get(f"/api/v2/job/{job_id}/rawformdata").text,
        admin.get("/schedules").text,
    ]
    assert "4711x" not in str(observed)
    leaks.assert_no_leaks(also={"responses": observed})


def test_pending_job_shows_its_approver_only_plain_variables(admin, add_form, upstream, leaks):
    plain, secret = make_unique_name("account"), make_unique_name("token")
    variables = {plain: leaks.create_canary("account"), secret: leaks.create_canary("token")}
    connector = {
        "request": {"method": "POST", "headers": {"a": f"{{@{plain}}}", "b": f"{{@{secret}}}"}},
        "call_variables": build_object_schema(plain, secret, **{plain: STRING, secret: SECRET}),
    }
    upstream.default = lambda request: request.headers["b"]
    name = create_tool_form(admin, add_form, upstream, connector=connector, approval={"roles": []})
    launched = call_tool_ok(admin, "forms__launch_job", {"form": name}, variables)
    job_id, status = (launched["structured_content"][field] for field in ("id", "status"))
    assert status == "approve"
    # Only whoever may decide sees the plain variable, and only while the job waits.
    assert admin.get(f"/api/v2/job/{job_id}").json()["variables"] == {plain: variables[plain]}
    [listed] = admin.get("/approvals", params={"tool": name}).json()["data"]
    assert (listed["kind"], listed["url"]) == ("job", f"/api/v2/job/{job_id}")
    admin.post(f"/api/v2/job/{job_id}/approve")
    job = wait_for_job(admin, job_id)
    assert job["output"].endswith("[secret]\n")
    assert upstream.requests[0].headers["a"] == variables[plain]
    leaks.assert_no_leaks(also={"job": job})


def test_password_is_not_passed_to_a_workflow(admin, add_form, upstream, leaks):
    tool = create_connector(admin, upstream.url, make_unique_name("t"))["tool_name"]
    steps = [{"id": "a", "tool": tool}]
    workflow = assert_created(
        admin.post("/workflows", json={"name": make_unique_name("w"), "steps": steps})
    )
    alias = assert_created(
        admin.post("/aliases", json={"name": make_unique_name("a"), "tool": workflow["tool_name"]})
    )
    form = add_form(build_field("pw", "password"), type="tool", tool=alias["tool_name"])
    arguments = {"form": form, "values": {"pw": leaks.create_canary("password")}}

    response = call_tool_ok(admin, "forms__launch_job", arguments)

    assert response["structured_content"]["code"] == "unsupported"
    assert upstream.requests == []
    leaks.assert_no_leaks(also={"response": response})
