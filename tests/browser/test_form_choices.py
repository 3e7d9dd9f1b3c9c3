"""A choice field shows the value that is sent, and never changes it without a message."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.steps import click_button, click_link, fill_inputs, get_card, get_input
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.forms import (
    build_expression_field,
    build_field,
    build_subform,
    call_form_tool,
    make_unique_name,
    write_yaml,
)
from tests.harness.jobs import create_tool_form

SITE = build_field("site", "enum", values=["eu", "us"], default="eu")


@pytest.fixture
def open_form(page, admin, operator, add_form, upstream):
    def create_and_open(*fields, stored_values=None):
        name, query = create_tool_form(admin, add_form, upstream, *fields), ""
        if stored_values:
            stored = call_form_tool(
                operator, "store_job", form=name, name="a", values=stored_values
            )
            query = f"?stored={stored['id']}"
        navigate_to_route(sign_in(page, operator), f"#/forms/{name}{query}")

    return create_and_open


@pytest.fixture
def options_file(forms_dir):
    path = forms_dir / "vars" / f"{make_unique_name('options')}.yaml"
    write_yaml(path, ["prod", "test"])
    yield path
    path.unlink(missing_ok=True)


def build_lookup(path):
    return f"fn.fnReadYamlFile('{path}')"


def launch_and_get_payload(page, upstream, button="Launch"):
    click_button(page, button)
    expect(page.locator(".title .badge")).to_have_text("success")
    return upstream.requests[-1].json()


def expect_launch_disabled(page, invalid_field):
    expect(get_card(page, "Payload")).to_contain_text(re.compile(f"To correct.*{invalid_field}"))
    expect(page.get_by_role("button", name="Launch")).to_be_disabled()


def test_relaunch_sends_the_default_that_the_dropdown_shows(page, open_form, upstream):
    options = "['basic', '$(site)-gold']"
    open_form(SITE, build_field("tier", "enum", expression=options, default="basic"))
    fill_inputs(page, {"tier": "eu-gold"})
    assert launch_and_get_payload(page, upstream) == {"site": "eu", "tier": "eu-gold"}
    click_link(page, "Relaunch with changes")
    fill_inputs(page, {"site": "us"})
    expect(get_input(page, "tier")).to_have_value("basic")
    expect(get_card(page, "Payload")).to_contain_text('"tier": "basic"')
    expect(get_input(page, "tier")).to_have_accessible_description(re.compile("eu-gold"))
    expect(get_card(page, "Payload")).to_contain_text("tier was reset")
    assert launch_and_get_payload(page, upstream, "Relaunch") == {"site": "us", "tier": "basic"}


@pytest.mark.parametrize("is_indirect", [False, True])
def test_failed_lookup_preserves_the_choice_and_blocks_the_launch(
    page, open_form, upstream, options_file, is_indirect
):
    lookup = build_lookup(options_file)
    sources = (
        [build_expression_field("stages", lookup, hide=True, output=False)] if is_indirect else []
    )
    expression = "$(stages)" if is_indirect else lookup
    open_form(
        *sources,
        build_field("stage", "enum", expression=expression, default="__auto__"),
        build_field("note"),
    )
    fill_inputs(page, {"stage": "test"})
    expect(get_card(page, "Payload")).to_contain_text('"stage": "test"')
    options_file.unlink()
    fill_inputs(page, {"note": "a"})
    expect(page.locator(".alert.danger")).to_contain_text("cannot be read")
    expect_launch_disabled(page, "stage")
    expect(get_input(page, "stage")).to_have_value(re.compile("^test"))
    write_yaml(options_file, ["prod", "test"])
    click_button(page, "Retry")
    expect(page.locator(".alert.danger")).to_have_count(0)
    assert launch_and_get_payload(page, upstream) == {"stage": "test", "note": "a"}


def test_stored_choice_that_is_not_an_option_stays_invalid(page, open_form, upstream):
    stage = build_field("stage", "enum", values=["prod", "dev"], default="prod")
    open_form(stage, build_field("note"), stored_values={"stage": "test"})
    with page.expect_response(lambda response: "typed" in (response.request.post_data or "")):
        fill_inputs(page, {"note": "typed"})
    expect_launch_disabled(page, "stage")
    expect(get_input(page, "stage")).to_have_value("test (not available)")
    expect(get_input(page, "stage")).to_have_accessible_description(
        "stage must be one of the options."
    )
    fill_inputs(page, {"stage": "dev"})
    assert launch_and_get_payload(page, upstream) == {"stage": "dev", "note": "typed"}


def test_stored_multiple_choice_shows_its_unavailable_items(page, open_form, upstream):
    hosts = build_field("hosts", "enum", multiple=True, values=["a", "b"])
    open_form(hosts, stored_values={"hosts": ["a", "removed"]})
    expect_launch_disabled(page, "hosts")
    get_input(page, "removed (not available)").click()
    assert launch_and_get_payload(page, upstream) == {"hosts": ["a"]}


def test_required_multiple_choice_cannot_be_empty(page, open_form):
    open_form(
        build_field("languages", "enum", multiple=True, required=True, values=["dutch", "french"])
    )
    fill_inputs(page, {"dutch": True})
    expect(get_card(page, "Payload")).to_contain_text("dutch")
    get_input(page, "dutch").uncheck()
    expect(get_input(page, "languages")).to_have_accessible_description("languages is required.")
    expect(page.get_by_role("button", name="Launch")).to_be_disabled()


def test_parent_change_preserves_the_items_that_are_still_options(page, open_form, upstream):
    open_form(
        SITE, build_field("hosts", "enum", multiple=True, expression="['shared', '$(site)-1']")
    )
    fill_inputs(page, {"shared": True, "eu-1": True})
    expect(get_card(page, "Payload")).to_contain_text("eu-1")
    fill_inputs(page, {"site": "us"})
    expect(get_input(page, "us-1")).not_to_be_checked()
    expect(get_input(page, "shared")).to_be_checked()
    expect(get_input(page, "hosts")).to_have_accessible_description(re.compile("eu-1"))
    assert launch_and_get_payload(page, upstream) == {"site": "us", "hosts": ["shared"]}


def test_default_that_is_not_an_option_is_shown(page, open_form, upstream):
    open_form(build_field("stage", "enum", values=["dev"], default="prod"))
    expect(get_input(page, "stage")).to_have_value("prod")
    assert launch_and_get_payload(page, upstream) == {"stage": "prod"}


def test_retry_in_a_wizard_step_enables_the_launch(page, operator, add_form, options_file):
    options_file.unlink()
    step = build_subform(
        make_unique_name("step"),
        build_expression_field("stages", build_lookup(options_file), hide=True),
    )
    name = add_form(wizard=[{"subform": step["name"], "name": "first"}], subforms=[step])
    navigate_to_route(sign_in(page, operator), f"#/forms/{name}")
    step_error = page.locator(".alert.danger", has_text="cannot be read")
    expect(step_error).to_be_visible()
    expect(page.get_by_role("button", name="Launch")).to_be_disabled()
    write_yaml(options_file, ["prod"])
    click_button(step_error, "Retry")
    expect(page.get_by_role("button", name="Launch")).to_be_enabled()
    expect(page.locator(".alert.danger")).to_have_count(0)
