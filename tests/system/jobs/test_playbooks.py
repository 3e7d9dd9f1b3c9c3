"""Real `ansible-playbook`, on localhost."""

import hashlib
from pathlib import Path

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

from tests.harness.api import create_key_client
from tests.harness.forms import build_field, call_form_tool, create_user_client, make_unique_name
from tests.harness.jobs import (
    build_debug_task,
    build_shell_task,
    create_credential,
    format_future_time,
    has_exited,
    launch_form_job,
    list_playbook_processes,
    run_job,
    wait_for_job,
)
from tests.harness.polling import wait_until


def test_user_input_is_not_evaluated_and_environment_is_filtered(operator, add_form, add_playbook):
    playbook = add_playbook(
        build_debug_task("got {{ text }} and {{ data.list[0] }} in job {{ __jobid__ }}"),
        build_debug_task("key={{ lookup('env', 'SIDELANE_ADMIN_KEY') }}."),
        build_debug_task("mode={{ lookup('pipe', 'ls -ld $TMPDIR')[:10] }}"),
    )
    name = add_form(build_field("text"), build_field("data", "yaml"), playbook=playbook)
    job = run_job(operator, name, {"text": "{{ 6*7 }} é", "data": {"list": ["{% if x %}"]}})
    assert f"got {{{{ 6*7 }}}} é and {{% if x %}} in job {job['id']}" in job["output"]
    assert "key=." in job["output"] and "mode=drwx------" in job["output"]
    reserved = call_form_tool(
        operator, "launch_job", form=name, values={"data": {"__ansible_vault": 1}}
    )
    assert reserved["code"] == "invalid_request"


def test_properties_credentials_and_the_vault_reach_ansible(
    admin, add_form, add_playbook, forms_dir
):
    inventory, vault_file = (
        forms_dir / "playbooks" / make_unique_name(stem) for stem in ("hosts", "locked")
    )
    inventory.write_text("one\ntwo\n")
    vault_file.write_bytes(VaultLib().encrypt("inside: opened", VaultSecret(b"vault-words")))
    facts = "{{ [inventory_hostname, ansible_check_mode, ansible_diff_mode, ansible_verbosity, "
    facts += "ansible_user, db.user, db.password | length, inside == 'opened', sum] | join('/') }}"
    tasks = build_debug_task(facts, tags="selected"), {"fail": {}}
    name = add_form(
        build_field("sum"),
        build_field("__limit__"),
        playbook=add_playbook(*tasks, hosts="all", vars_files=[vault_file.name]),
        inventory=inventory.name,
        tags="selected",
        check=True,
        diff=True,
        allowJinjaInExtravars=True,
        credentials={"db": create_credential(admin, user="dba", password="{{ 1 }}-db")},
        ansibleCredentials=create_credential(admin, user="deploy", password="ssh-words"),
        vaultCredentials=create_credential(admin, password="vault-words"),
    )
    output = run_job(admin, name, {"sum": "{{ 6*7 }}", "__limit__": "two"}, verbose=True)["output"]
    assert "two/True/True/3/deploy/dba/10/True/42" in output and "one/True" not in output


@pytest.mark.parametrize(
    "values",
    [{"__playbook__": "../config.yaml"}, {"__inventory__": "../../hosts"}, {"__limit__": "@hosts"}],
)
def test_field_cannot_name_a_file_outside_allowed_directories(operator, add_form, values):
    name = add_form(*map(build_field, values))
    assert (
        call_form_tool(operator, "launch_job", form=name, values=values)["code"]
        == "invalid_request"
    )


def test_a_missing_credential_fails_the_job_with_its_name(operator, add_form):
    job = run_job(operator, add_form(credentials={"db": "absent"}), status="failed")
    assert "'absent'" in job["output"]


def start_sleeping_job(stack, client, add_form, add_playbook):
    """Return a job's id, processes and temporary directory once it is executing a task."""
    playbook = add_playbook(build_debug_task("so far"), build_shell_task("trap '' TERM; sleep 120"))
    job_id = launch_form_job(client, add_form(playbook=playbook))
    wait_until(lambda: "so far" in call_form_tool(client, "get_job", id=job_id)["output"])
    wait_until(lambda: any(process.name() == "sleep" for process in list_playbook_processes(stack)))
    processes = list_playbook_processes(stack)
    return job_id, processes, Path(processes[0].cmdline()[-1])


def test_abort_terminates_every_process(stack, operator, add_form, add_playbook):
    job_id, processes, temp_directory = start_sleeping_job(stack, operator, add_form, add_playbook)
    assert temp_directory.is_dir() and operator.delete(f"/api/v2/job/{job_id}").status_code == 409
    assert operator.post(f"/api/v2/job/{job_id}/abort").status_code == 200
    assert wait_for_job(operator, job_id)["status"] == "aborted"
    assert all(map(has_exited, processes)) and not temp_directory.exists()
    assert operator.post(f"/api/v2/job/{job_id}/abort").status_code == 409


def test_a_killed_worker_abandons_its_job(start_stack, add_form, add_playbook):
    stack = start_stack(["gateway", "forms"], {"SIDELANE_RUN_LEASE_SECONDS": "4"})
    admin = stack.create_client()
    job_id, processes, temp_directory = start_sleeping_job(stack, admin, add_form, add_playbook)
    # Kill only the service process, as the kernel's OOM killer does.
    processes[0].parent().kill()
    wait_until(lambda: all(map(has_exited, processes)) and not temp_directory.exists())
    stack.kill("forms")
    stack.start("forms")
    job = wait_for_job(admin, job_id)
    assert job["status"] == "abandoned" and job["output"].count("so far") == 1


def test_worker_shutdown_abandons_a_job_that_exceeds_the_drain_timeout(
    start_stack, add_form, add_playbook
):
    stack = start_stack(["gateway", "forms"], {"SIDELANE_DRAIN_SECONDS": "0.2"})
    job_id, processes, temp_directory = start_sleeping_job(
        stack, stack.create_client(), add_form, add_playbook
    )
    stack.stop("forms")
    wait_until(lambda: all(map(has_exited, processes)) and not temp_directory.exists())
    stack.start("forms")
    assert wait_for_job(stack.create_client(), job_id)["status"] == "abandoned"


def test_an_upload_reaches_the_playbook_and_its_relaunch(admin, operator, add_form, add_playbook):
    playbook = add_playbook(
        build_debug_task("{{ n }}: {{ doc.originalname }}={{ lookup('file', doc.path) }}")
    )
    name = add_form(build_field("doc", "file", required=True), build_field("n"), playbook=playbook)
    record = operator.post("/api/v2/job/upload", files={"file": ("a/é.txt", b"words")}).json()
    values = {"n": "1", "doc": record | {"path": "elsewhere"}}
    report = operator.post("/api/v2/tools/resolve_field", json={"form": name, "values": values})
    body = {"formName": name, "rawFormData": values}
    body["expectedPayloadHash"] = report.json()["payloadHash"]
    assert admin.post("/api/v2/job", json=body).json()["details"]["invalid"] == ["doc"]
    first = operator.post("/api/v2/job", json=body).json()["id"]
    assert "1: é.txt=words" in wait_for_job(operator, first)["output"]
    relaunched = call_form_tool(admin, "relaunch_job", id=first, values={"n": "2"})
    assert "2: é.txt=words" in wait_for_job(admin, relaunched["id"])["output"]


def test_an_upload_of_several_chunks_is_decrypted_whole(operator, add_form, add_playbook):
    content = "".join(map(str, range(900_000))).encode()
    playbook = add_playbook(build_debug_task("{{ lookup('file', doc.path) | hash('sha256') }}"))
    name = add_form(build_field("doc", "file"), playbook=playbook)
    record = operator.post("/api/v2/job/upload", files={"file": ("a.txt", content)}).json()

    job = operator.post("/api/v2/job", json={"formName": name, "rawFormData": {"doc": record}})

    assert record["size"] > 4 * 2**20
    assert hashlib.sha256(content).hexdigest() in wait_for_job(operator, job.json()["id"])["output"]


@pytest.mark.parametrize("ttl_seconds", [None, 3600])
def test_queued_job_does_not_start_after_key_revocation(
    start_stack, add_form, add_playbook, ttl_seconds
):
    stack = start_stack(["gateway", "forms"], {"SIDELANE_JOB_CONCURRENCY": "1"})
    admin, name = stack.create_client(), add_form(playbook=add_playbook(build_debug_task("it ran")))
    key = create_key_client(
        stack,
        admin,
        user=create_user_client(stack).username,
        expires_at=ttl_seconds and format_future_time(ttl_seconds),
    )
    first, _, _ = start_sleeping_job(stack, admin, add_form, add_playbook)
    queued = launch_form_job(key, name)
    assert admin.delete(f"/keys/{key.record['id']}").is_success
    assert admin.post(f"/api/v2/job/{first}/abort").is_success
    job = wait_for_job(admin, queued)
    assert job["status"] == "failed" and "revoked" in job["output"]
    assert "it ran" not in job["output"]
