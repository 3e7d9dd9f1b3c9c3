import pytest
import yaml
from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible, save_screenshots
from tests.browser.steps import click_button, click_link, fill_inputs, get_card, get_input
from tests.harness.chromium import sign_in
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.forms import (
    build_field,
    build_subform,
    call_form_tool,
    make_unique_name,
    write_yaml,
)
from tests.harness.jobs import create_tool_form


@pytest.fixture
def form(admin, add_form, upstream):
    fields = build_field("host", required=True), build_field("password", "password", required=True)
    return create_tool_form(admin, add_form, upstream, *fields, enableForChat=True)


def send_first_message(page, client, model):
    click_link(sign_in(page, client), "Assistant")
    fill_inputs(page, {"Model": model.name, "Message": "Restart db1."})
    page.keyboard.press("Enter")
    expect(page.get_by_text("Over to you.")).to_be_visible()


def test_only_the_user_can_launch_from_the_assistant(
    page, operator, form, upstream, start_model, leaks
):
    arguments = {"form": form, "values": {"host": "db1", "password": "invented"}}
    forbidden_tools = [
        "launch_job",
        "forms__launch_job",
        "plan_job",
        "create_schedule",
        "core__call_tool",
    ]
    script = [
        build_tool_call_response(tool, **arguments)
        for tool in [*forbidden_tools, "show_for_approval"]
    ]
    model = start_model(*script, "Over to you.", "It is under way.")
    send_first_message(page, operator, model)
    assert not [
        name
        for name in model.get_tool_names()
        if not name.startswith(("list_", "get_", "resolve_", "show_"))
    ]
    assert operator.get("/api/v2/job").json()["count"] == 0
    assert operator.get("/api/v2/schedule").json()["count"] == 0
    expect(page.get_by_role("button", name="Launch")).to_be_disabled()

    password = leaks.create_canary()
    fill_inputs(page, {"password": password})
    expect(get_card(page, form)).to_contain_text('"host": "db1"')
    click_button(page, "Launch")
    expect(page.get_by_text("Launched as")).to_be_visible()
    fill_inputs(page, {"Message": "And now?"})
    click_button(page, "Send")
    expect(page.get_by_text("It is under way.")).to_be_visible()
    assert "I pressed Launch" in model.received_text
    assert password not in model.received_text
    get_card(page, form).get_by_role("link").click()
    expect(page.locator(".title .badge")).to_have_text("success")
    assert [request.json() for request in upstream.requests] == [
        {"host": "db1", "password": password}
    ]
    leaks.assert_no_leaks()


def test_launch_is_rejected_if_the_form_changed_after_approval(
    page, operator, form, forms_dir, start_model, wait_until
):
    model = start_model(
        build_tool_call_response("show_for_approval", form=form, values={"host": "db1"}),
        "Over to you.",
    )
    send_first_message(page, operator, model)
    fill_inputs(page, {"password": "a-typed-password"})
    expect(page.get_by_role("button", name="Launch")).to_be_enabled()

    # The payload is unchanged, so only the fingerprint detects the edit.
    file = forms_dir / "forms" / f"{form}.yaml"
    write_yaml(file, yaml.safe_load(file.read_text())[0] | {"description": "Changed."})
    wait_until(lambda: call_form_tool(operator, "get_form", name=form).get("description"))
    click_button(page, "Launch")
    expect(page.get_by_text("The form was changed after you saw it.")).to_be_visible()
    assert operator.get("/api/v2/job").json()["count"] == 0
    click_button(page, "Review it again")
    click_button(page, "Launch")
    expect(page.get_by_text("Launched as")).to_be_visible()


def test_correction_retains_the_password_and_suspends_the_old_proposal(
    page, operator, form, upstream, start_model
):
    def build_proposal(host):
        return build_tool_call_response("show_for_approval", form=form, values={"host": host})

    model = start_model(
        build_proposal("db1"),
        "Over to you.",
        build_proposal(""),
        "It needs a host.",
        build_proposal("db2"),
        "Corrected.",
    )
    send_first_message(page, operator, model)
    fill_inputs(page, {"password": "a-typed-password", "Message": "Without a host."})
    click_button(page, "Send")
    expect(page.get_by_text("It needs a host.")).to_be_visible()
    expect(page.get_by_role("button", name="Launch")).to_have_count(0)
    assert_accessible(page)
    save_screenshots(page, "assistant")
    fill_inputs(page, {"Message": "Make it db2."})
    click_button(page, "Send")
    expect(get_card(page, form)).to_contain_text('"host": "db2"')
    expect(get_input(page, "password")).to_have_value("a-typed-password")
    click_button(page, "Launch")
    get_card(page, form).get_by_role("link").click()
    expect(page.locator(".title .badge")).to_have_text("success")
    assert upstream.requests[0].json() == {"host": "db2", "password": "a-typed-password"}
    assert "a-typed-password" not in model.received_text


def test_wizard_password_is_entered_on_the_page(page, operator, add_form, start_model):
    step = build_subform(
        make_unique_name("step"), build_field("host"), build_field("pin", "password", required=True)
    )
    form = add_form(wizard=[{"subform": step["name"]}], subforms=[step], enableForChat=True)
    values = {step["name"]: {"host": "db1"}}
    model = start_model(
        build_tool_call_response("show_for_approval", form=form, values=values),
        "Over to you.",
        build_tool_call_response(
            "show_for_approval", form=form, values={step["name"]: {"host": "db2"}}
        ),
        "Corrected.",
    )
    send_first_message(page, operator, model)
    fill_inputs(page, {"pin": "a-typed-password"})
    expect(page.get_by_role("button", name="Launch")).to_be_enabled()
    expect(get_card(page, form)).to_contain_text('"host": "db1"')
    fill_inputs(page, {"Message": "Make it db2."})
    click_button(page, "Send")
    expect(get_card(page, form)).to_contain_text('"host": "db2"')
    expect(get_input(page, "pin")).to_have_value("a-typed-password")
