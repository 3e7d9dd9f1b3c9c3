"""Test helpers that run jobs."""

import sys
from datetime import UTC, datetime, timedelta

import psutil

from tests.harness.api import assert_created
from tests.harness.forms import call_form_tool, make_unique_name
from tests.harness.polling import wait_until


def build_play(*tasks, **properties):
    local = {"hosts": "localhost", "connection": "local", "gather_facts": False}
    variables = {"ansible_python_interpreter": sys.executable}
    return local | {"vars": variables, "tasks": list(tasks)} | properties


def build_debug_task(message, **options):
    return {"debug": {"msg": message}, **options}


def build_shell_task(command, **options):
    return {"shell": command, **options}


def format_future_time(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def launch_form_job(client, form, values=None, **options):
    result = call_form_tool(client, "launch_job", form=form, values=values or {}, **options)
    assert "id" in result, result
    return result["id"]


def wait_for_job(client, id_):
    """Wait until the job `id_` is no longer running, and return it."""

    def get_finished_job():
        job = call_form_tool(client, "get_job", id=id_)
        return job["status"] != "running" and job

    return wait_until(get_finished_job, timeout=90)


def run_job(client, form, values=None, status="success", **options):
    job = wait_for_job(client, launch_form_job(client, form, values, **options))
    assert job["status"] == status, job["output"]
    return job


def wait_for_schedule_run(client, id_):
    """Wait until the run of the schedule `id_` has ended, and return the schedule."""

    def get_finished_schedule():
        schedule = call_form_tool(client, "get_schedule", id=id_)
        return schedule["status"] not in (None, "running") and schedule

    return wait_until(get_finished_schedule, timeout=90)


def create_credential(admin, **fields):
    return assert_created(
        admin.post("/credentials", json={"name": make_unique_name("login"), **fields})
    )["name"]


def create_tool_form(admin, add_form, upstream, *fields, connector=None, **properties):
    """Add a form whose tool is a connector that posts its arguments to `upstream`."""
    declaration = {
        "name": make_unique_name("post"),
        "http_url": upstream.url + "/",
        "parameters": {"type": "object", "properties": {field["name"]: {} for field in fields}},
        "request": {"method": "POST"},
    } | (connector or {})
    assert_created(admin.post("/api_connectors", json=declaration))
    return add_form(*fields, type="tool", tool=f"api__{declaration['name']}", **properties)


def list_playbook_processes(stack):
    """Return the processes that `stack`'s forms service has started for playbooks."""
    supervisors = [
        child
        for child in psutil.Process(stack.get_pid("forms")).children()
        if any(part.endswith("supervisor.py") for part in child.cmdline())
    ]
    return [
        process
        for supervisor in supervisors
        for process in (supervisor, *supervisor.children(recursive=True))
    ]


def has_exited(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def plan_run(client, form, seconds=900, **arguments):
    name, run_at = make_unique_name("p"), format_future_time(seconds)
    return call_form_tool(client, "plan_job", form=form, name=name, run_at=run_at, **arguments)
