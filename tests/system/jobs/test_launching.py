"""The exact payload, relaunching, and forms in front of a tool."""

import itertools

import pytest
import yaml

from tests.harness.api import STRING, build_object_schema, call_tool_ok
from tests.harness.forms import (
    build_expression_field,
    build_field,
    build_subform,
    call_form_tool,
    create_user_client,
    make_unique_name,
    write_yaml,
)
from tests.harness.jobs import create_tool_form, launch_form_job, run_job, wait_for_job
from tests.harness.polling import wait_until


@pytest.fixture
def add_tool_form(admin, add_form, upstream):
    return lambda *fields, **properties: create_tool_form(
        admin, add_form, upstream, *fields, **properties
    )


def test_changed_lookup_result_causes_payload_mismatch(
    operator, add_tool_form, upstream, start_upstream
):
    source, count = start_upstream(), itertools.count()
    source.default = lambda request: {"free": next(count)}
    name = add_tool_form(
        build_expression_field("slot", f"fn.fnRestBasic('get','{source.url}/','','')")
    )
    approved = call_form_tool(operator, "resolve_field", form=name)["payloadHash"]
    error = call_form_tool(operator, "launch_job", form=name, expectedPayloadHash=approved)
    assert (error["code"], error["expectedPayloadHash"]) == ("payload_mismatch", approved)
    assert error["payloadHash"] != approved
    assert operator.get("/api/v2/job").json()["count"] == 0 and not upstream.requests


def test_form_edit_that_preserves_the_payload_allows_launch(operator, add_tool_form, forms_dir):
    name = add_tool_form(build_field("a", default="1"))
    before = call_form_tool(operator, "resolve_field", form=name)
    file = forms_dir / "forms" / f"{name}.yaml"
    write_yaml(file, yaml.safe_load(file.read_text())[0] | {"description": "New words"})

    def get_fingerprint():
        return call_form_tool(operator, "resolve_field", form=name)["formFingerprint"]

    wait_until(lambda: get_fingerprint() != before["formFingerprint"])
    run_job(operator, name, expectedPayloadHash=before["payloadHash"])


def test_launch_errors_have_specific_codes(stack, operator, add_tool_form, add_form):
    row = build_subform(make_unique_name("row"), build_field("a", required=True))
    rows = build_field("rows", "list", subform=row["name"])
    name = add_tool_form(
        build_field("n", "number", required=True), build_field("f", "file"), rows, subforms=[row]
    )
    wizard = add_form(wizard=[{"subform": row["name"]}])

    def get_error_code(user=operator, **arguments):
        return call_form_tool(user, "launch_job", **arguments)["code"]

    incomplete = call_form_tool(operator, "launch_job", form=name, values={"rows": [{}]})
    assert incomplete["code"] == "form_incomplete" and incomplete["missing"] == ["n"]
    assert incomplete["rowErrors"] == {"rows": [{"index": 0, "missing": ["a"]}]}
    assert (
        get_error_code(form="nothing")
        == call_form_tool(operator, "get_job", id=2**40)["code"]
        == "not_found"
    )
    assert get_error_code(form=wizard) == get_error_code(form=row["name"]) == "unsupported"
    assert get_error_code(form=name, values={"n": 1, "f": {"path": "report.txt"}}) == "unsupported"
    assert (
        get_error_code(form=name, values=[])
        == get_error_code(form=name, extravars={})
        == "invalid_request"
    )
    restricted = create_user_client(stack, "local/restricted")
    assert get_error_code(restricted, form=name, values={"n": 1}, verbose=True) == "access_denied"


def test_misspelt_tool_parameter_is_rejected(operator, add_tool_form):
    connector = {"parameters": {"type": "object", "properties": {"dry_run": {}}}}
    name = add_tool_form(build_field("dryRun", "checkbox", default=True), connector=connector)
    assert "did you mean 'dry_run'" in call_form_tool(operator, "launch_job", form=name)["message"]
    run_job(operator, add_tool_form(build_field("confirmed", "checkbox"), connector=connector))


def test_a_broken_config_is_an_internal_error(start_stack, tmp_path):
    (tmp_path / "config.yaml").write_text("roles: [")
    admin = start_stack(["gateway", "forms"], {"SIDELANE_FORMS_DIR": tmp_path}).create_client()
    assert call_form_tool(admin, "launch_job", form="any")["code"] == "internal_error"


@pytest.mark.parametrize(("user_input", "peer"), [({}, "10.0.0.2"), ({"peer": "own"}, "own")])
def test_relaunch_recomputes_values_not_supplied_by_the_user(
    admin, operator, add_tool_form, user_input, peer
):
    name = add_tool_form(
        build_field("ip"),
        build_expression_field("cidr", "'$(ip)/24'"),
        build_field("peer", default="$(ip)"),
    )
    first = run_job(operator, name, {"ip": "10.0.0.1"} | user_input)
    relaunched = call_form_tool(admin, "relaunch_job", id=first["id"], values={"ip": "10.0.0.2"})
    extravars = wait_for_job(admin, relaunched["id"])["extravars"]
    assert (extravars["cidr"], extravars["peer"]) == ("10.0.0.2/24", peer)
    assert extravars["ansibleforms_user"]["username"] == "admin"


def test_only_a_replay_can_reuse_a_password(operator, add_tool_form, upstream):
    dependencies = [{"name": "ask", "values": [True]}]
    fields = (
        build_field("ask", "checkbox"),
        build_field("pw", "password", dependencies=dependencies),
    )
    first = run_job(operator, add_tool_form(*fields), {"ask": True, "pw": "hunter2"})["id"]
    preview = call_form_tool(operator, "relaunch_job", id=first, preview=True)
    assert preview["replayed"] and preview["modeledExtravars"]["pw"] == "********"
    relaunched = call_form_tool(
        operator, "relaunch_job", id=first, expectedPayloadHash=preview["payloadHash"]
    )
    assert "hunter2" not in str(wait_for_job(operator, relaunched["id"]))
    assert [request.json()["pw"] for request in upstream.requests] == ["hunter2"] * 2
    error = call_form_tool(operator, "relaunch_job", id=first, values={"pw": "another"})
    assert (error["code"], error["passwordFields"]) == ("unsupported", ["pw"])
    assert "id" in call_form_tool(operator, "relaunch_job", id=first, values={"ask": False})

    enforced = add_tool_form(*fields, launchValidation="enforce")
    enforced_job_id = run_job(operator, enforced, {"ask": True, "pw": "hunter2"})["id"]
    assert call_form_tool(operator, "relaunch_job", id=enforced_job_id)["code"] == "unsupported"


def test_relaunch_requires_role_option_form_permission_and_ended_job(
    stack, operator, add_tool_form
):
    def get_error_code(user, job_id):
        return call_form_tool(user, "relaunch_job", id=job_id)["code"]

    default_user = create_user_client(stack)
    job_id = run_job(default_user, add_tool_form())["id"]
    assert (
        get_error_code(default_user, job_id) == get_error_code(operator, job_id) == "access_denied"
    )
    for restriction in {"allowRelaunch": "no"}, {"disableRelaunch": True}:
        assert (
            get_error_code(operator, run_job(operator, add_tool_form(**restriction))["id"])
            == "access_denied"
        )
    assert (
        get_error_code(operator, launch_form_job(operator, add_tool_form(approval={"roles": []})))
        == "conflict"
    )


def test_approved_hash_is_bound_to_call_variables(stack, admin, add_tool_form, upstream):
    account = make_unique_name("account")
    connector = {
        "http_url": upstream.url + f"/accounts/{{@{account}}}",
        "call_variables": build_object_schema(account, **{account: STRING}),
    }
    name = add_tool_form(
        build_field("amount", "number"), connector=connector, approval={"roles": []}
    )
    user = create_user_client(stack, "local/operators", policy={"tools": ["forms__*"]})

    def call_with_variables(tool, variables, **arguments):
        return call_tool_ok(user, f"forms__{tool}", arguments, variables)["structured_content"]

    form_arguments = {"form": name, "values": {"amount": 5}}
    payload_hash = call_with_variables(
        "resolve_field", {account: "A", "request": "1"}, **form_arguments
    )["payloadHash"]
    approved = form_arguments | {"expectedPayloadHash": payload_hash}
    assert (
        call_with_variables("launch_job", {account: "B"}, **approved)["code"] == "payload_mismatch"
    )
    assert account in call_with_variables("launch_job", {}, **form_arguments)["message"]
    job_id = call_with_variables("launch_job", {account: "A", "request": "2"}, **approved)["id"]
    other_key = stack.create_client(admin.post("/keys", json={"user": user.username}).json()["key"])
    assert call_form_tool(other_key, "get_job", id=job_id)["code"] == "access_denied"

    assert admin.post(f"/api/v2/job/{job_id}/approve").status_code == 200
    assert wait_for_job(user, job_id)["status"] == "success"
    assert [(request.path, request.json()) for request in upstream.requests] == [
        ("/accounts/A", {"amount": 5})
    ]
    assert stack.db.jobs.find_one({"_id": job_id})["variables"] == {}
    assert call_with_variables("relaunch_job", {}, id=job_id)["code"] == "invalid_request"
    assert (
        call_with_variables("relaunch_job", {account: "A"}, id=job_id)["payloadHash"]
        == payload_hash
    )
