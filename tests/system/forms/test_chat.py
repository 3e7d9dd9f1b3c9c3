import json

import pytest

from tests.harness.api import assert_rejected
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.harness.forms import build_field, build_subform, call_form_tool, make_unique_name
from tests.harness.jobs import create_tool_form, launch_form_job


def send_chat_message(client, model, message="Please do it.", **extra_fields):
    response = client.post("/chat", json={"model": model.name, "message": message, **extra_fields})
    assert response.status_code == 200, response.text
    return response.json()


def get_last_tool_result(model):
    return json.loads(model.get_tool_results()[-1])


@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses", "anthropic"])
def test_form_is_proposed_only_when_complete(operator, add_form, start_model, provider):
    form = add_form(build_field("host", required=True), enableForChat=True)
    model = start_model(
        build_tool_call_response("show_for_approval", form=form),
        "Which host?",
        build_tool_call_response("show_for_approval", form=form, values={"host": "db1"}),
        "Press Launch.",
        provider=provider,
    )
    first = send_chat_message(operator, model)
    assert (first["text"], first["proposal"]) == ("Which host?", None)
    assert get_last_tool_result(model)["missing"] == ["host"]
    second = send_chat_message(operator, model, "db1", history=first["history"])
    assert second["proposal"]["values"] == {"host": "db1"}
    assert "Which host?" in json.dumps(model.requests[-1])


def test_only_chat_enabled_forms_are_accessible(admin, operator, add_form, upstream, start_model):
    disabled_form = create_tool_form(
        admin, add_form, upstream, build_field("a"), enableForChat="no"
    )
    enabled_form = add_form(enableForChat=True)
    job = launch_form_job(operator, disabled_form)
    stored_job_id = call_form_tool(
        operator, "store_job", form=disabled_form, name="mine", values={"a": "b"}
    )["id"]
    model = start_model(
        ScriptedResponse(calls=[("get_form", {"name": disabled_form})]),
        build_tool_call_response("resolve_field", form=disabled_form),
        build_tool_call_response("show_for_approval", form=disabled_form),
        build_tool_call_response("get_job", id=job),
        build_tool_call_response("get_stored_job", id=stored_job_id),
        build_tool_call_response("list_stored_jobs"),
        build_tool_call_response("list_forms"),
        "Done.",
    )
    assert send_chat_message(operator, model)["proposal"] is None
    *errors, stored_jobs, forms = map(json.loads, model.get_tool_results())
    assert ["not enabled for chat" in item["error"] for item in errors] == [True] * 5
    assert stored_jobs == {"storedJobs": []}
    assert [item["name"] for item in forms["forms"]] == [enabled_form]
    report = call_form_tool(operator, "resolve_field", form=disabled_form)
    launch_request = {
        "expectedPayloadHash": report["payloadHash"],
        "formFingerprint": report["formFingerprint"],
    }
    assert (
        operator.post("/chat/launch", json={"form": disabled_form, **launch_request}).status_code
        == 403
    )


def test_password_from_the_model_is_dropped(operator, add_form, start_model):
    row = build_subform(
        make_unique_name("row"), build_field("name"), build_field("pin", "password")
    )
    fields = (
        build_field("pw", "password", required=True),
        build_field("rows", "list", subform=row["name"]),
    )
    form = add_form(*fields, subforms=[row], enableForChat=True)
    values = {"pw": "invented", "rows": [{"name": "a", "pin": "invented"}]}
    model = start_model(
        build_tool_call_response("show_for_approval", form=form, values=values), "Go on."
    )
    proposal = send_chat_message(operator, model)["proposal"]
    assert proposal["values"] == {"rows": [{"name": "a"}]}
    assert proposal["privateFields"] == ["pw", "rows"]


def test_password_from_the_model_is_dropped_in_a_wizard_step(operator, add_form, start_model):
    step = build_subform(
        make_unique_name("step"), build_field("name"), build_field("pin", "password", required=True)
    )
    wizard = [{"subform": step["name"], "name": "who"}]
    form = add_form(wizard=wizard, subforms=[step], enableForChat=True)
    values = {"who": {"name": "a", "pin": "invented"}}
    model = start_model(
        build_tool_call_response("show_for_approval", form=form, values=values), "Go on."
    )
    proposal = send_chat_message(operator, model)["proposal"]
    assert (proposal["values"], proposal["privateFields"]) == ({"who": {"name": "a"}}, ["who"])


@pytest.mark.parametrize("values", ['{"host": "db1"}', 7, [{"host": "db1"}]])
def test_non_object_values_return_an_error_to_the_model(operator, add_form, start_model, values):
    form = add_form(build_field("host"), enableForChat=True)
    model = start_model(
        build_tool_call_response("show_for_approval", form=form, values=values), "Sorry."
    )
    assert send_chat_message(operator, model)["proposal"] is None
    assert "values" in get_last_tool_result(model)["error"]


def test_launch_requires_the_approved_payload_hash(admin, operator, add_form, upstream):
    form = create_tool_form(admin, add_form, upstream, build_field("host"), enableForChat=True)
    report = call_form_tool(operator, "resolve_field", form=form, values={"host": "a"})
    launch_request = {
        "form": form,
        "values": {"host": "b"},
        "formFingerprint": report["formFingerprint"],
    }
    assert (
        assert_rejected(operator.post("/chat/launch", json=launch_request))[0]
        == "expectedPayloadHash"
    )
    launch_request["expectedPayloadHash"] = report["payloadHash"]
    assert (
        "differs from the approved one"
        in assert_rejected(operator.post("/chat/launch", json=launch_request), 409)[1]
    )
    assert operator.get("/api/v2/job").json()["count"] == 0


def test_tool_loop_stops_at_the_step_limit(operator, start_model):
    model = start_model(build_tool_call_response("list_forms"))
    assert "stopped after 12 steps" in send_chat_message(operator, model)["text"]
    assert len(model.requests) == 12
