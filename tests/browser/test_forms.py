import re

from playwright.sync_api import expect

from tests.browser.steps import add_row, click_button, click_link, fill_inputs, get_card, get_input
from tests.harness.api import SECRET, TOKEN, build_object_schema
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.forms import (
    build_expression_field,
    build_field,
    build_subform,
    create_user_client,
    make_unique_name,
)
from tests.harness.jobs import build_debug_task, build_shell_task, create_tool_form, launch_form_job


def get_status_badge(page):
    return page.locator(".title .badge")


def test_form_with_every_field_type_launches_and_streams_output(
    page, operator, add_form, add_playbook, tmp_path
):
    disk = build_subform(
        make_unique_name("disk"),
        build_field("mount", required=True),
        build_field("gb", "number", default=10),
    )
    release_file = tmp_path / "gate"
    playbook = add_playbook(
        build_debug_task(
            "{{ name }} in {{ zone }} with {{ disks[0].mount }}, {{ lookup('file', notes.path) }}"
        ),
        build_shell_task(f"until [ -e {release_file} ]; do sleep 0.1; done"),
        build_debug_task("The password is {{ password }}"),
    )
    form = add_form(
        build_field(
            "host", required=True, regex={"expression": "^[a-z]+$", "description": "Only a to z"}
        ),
        build_field("region", "enum", values=["eu", "us"], required=True),
        build_field(
            "zone", "enum", expression="['$(region)-1', '$(region)-2']", default="__auto__"
        ),
        build_expression_field("name", "'$(host).$(region)'", runLocal=True),
        build_field("backup", "checkbox"),
        build_field(
            "day", "datetime", dateType="date", dependencies=[{"name": "backup", "values": [True]}]
        ),
        build_field("size", "radio", values=["small", "large"]),
        build_field(
            "tags",
            "enum",
            multiple=True,
            values=[{"id": 1, "tag": "web"}, {"id": 2, "tag": "db"}],
            columns=["tag"],
        ),
        build_field("reason", "textarea"),
        build_field("extra", "yaml"),
        build_field("disks", "list", subform=disk["name"]),
        build_field("notes", "file"),
        build_field("password", "password"),
        subforms=[disk],
        playbook=playbook,
    )
    click_link(sign_in(page, operator), "Forms")
    page.get_by_role("link", name=form).click()
    expect(page.get_by_role("button", name="Launch")).to_be_disabled()
    fill_inputs(page, {"host": "Web 1"})
    expect(get_input(page, "host")).to_have_accessible_description("Only a to z.")
    fill_inputs(page, {"host": "web", "region": "eu"})
    expect(get_input(page, "zone")).to_have_value("eu-1")
    fill_inputs(page, {"region": "us"})
    expect(get_input(page, "zone")).to_have_value("us-1")
    fill_inputs(page, {"backup": True, "day": "2030-01-31", "large": True, "db": True})
    fill_inputs(page, {"reason": "New shop", "extra": "a: [1]", "password": "a-typed-password"})
    click_button(page, "Add a row")
    click_button(page, "Save the row")
    expect(get_input(page, "mount")).to_have_accessible_description("mount is required.")
    fill_inputs(page, {"mount": "/data"})
    click_button(page, "Save the row")
    get_input(page, "notes").set_input_files(
        {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"from the file"}
    )
    expect(get_card(page, "Payload")).to_contain_text("notes.txt")
    assert "a-typed-password" not in page.inner_text("body")
    click_button(page, "Launch")

    expect(get_input(page, "Output")).to_contain_text("web.us in us-1 with /data, from the file")
    expect(get_status_badge(page)).to_have_text("running")
    release_file.touch()
    expect(get_status_badge(page)).to_have_text("success")
    expect(get_input(page, "Output")).to_contain_text("The password is [secret]")
    extravars = operator.get(f"/api/v2/job/{page.url.rpartition('/')[2]}").json()["extravars"]
    expected = {"day": "2030-01-31", "size": "large", "tags": [2], "extra": {"a": [1]}}
    assert expected | {"disks": [{"mount": "/data", "gb": 10}]} == {
        k: extravars[k] for k in [*expected, "disks"]
    }
    with page.expect_download() as download:
        click_button(page, "Download")
    assert "from the file" in download.value.path().read_text()


def test_storing_planning_and_relaunching_with_changes(page, admin, operator, add_form, upstream):
    form = create_tool_form(
        admin, add_form, upstream, build_field("host", required=True), build_field("note")
    )
    navigate_to_route(sign_in(page, operator), f"#/forms/{form}")
    fill_inputs(page, {"host": "db1", "note": "kept"})
    click_button(page, "Store")
    fill_inputs(page, {"Name": "usual"})
    click_button(page.get_by_role("dialog"), "Store")
    expect(page.get_by_text("Stored as usual.")).to_be_visible()
    click_button(page, "Run later")
    name = make_unique_name("tonight")
    fill_inputs(page, {"Name of this run": name, "When": "2090-01-01T22:00"})
    click_button(page, "Plan")
    expect(page.get_by_role("row").filter(has_text=name)).to_contain_text("2090")
    click_button(page, f"Delete {name}")
    click_button(page, "Delete")
    expect(page.get_by_text("Nothing is planned")).to_be_visible()

    click_link(page, "Stored jobs")
    click_link(page, "Open")
    expect(get_input(page, "host")).to_have_value("db1")
    click_button(page, "Launch")
    click_link(page, "Relaunch with changes")
    fill_inputs(page, {"host": "db2"})
    click_button(page, "Relaunch")
    expect(page.get_by_text("Relaunch of")).to_be_visible()
    expect(get_status_badge(page)).to_have_text("success")
    assert [request.json() for request in upstream.requests] == [
        {"host": "db1", "note": "kept"},
        {"host": "db2", "note": "kept"},
    ]


def test_a_wizard_with_a_table_and_its_tools_variables(page, admin, operator, add_form, upstream):
    identity_step = build_subform(make_unique_name("who"), build_field("name", required=True))
    ports = build_field(
        "ports",
        "table",
        tableFields=[build_field("port", "number")],
        default=[{"port": 22}],
        deleteMarker="gone",
    )
    ports_step = build_subform(
        make_unique_name("what"),
        build_expression_field("greeting", "'Hi $(__parent__.who.name)'", runLocal=True),
        ports,
    )
    steps = [
        {"subform": identity_step["name"], "name": "who"},
        {"subform": ports_step["name"], "name": "what"},
    ]
    connector = {
        "parameters": build_object_schema(name={}, greeting={}, ports={}),
        "call_variables": build_object_schema("token", token=SECRET),
        "request": {"method": "POST", "headers": {"X-Token": "{@token}"}},
    }
    form = create_tool_form(
        admin,
        add_form,
        upstream,
        connector=connector,
        wizard=steps,
        subforms=[identity_step, ports_step],
    )
    navigate_to_route(sign_in(page, operator), f"#/forms/{form}")
    fill_inputs(page, {"name": "Ada"})
    add_row(page, "value", {"Name": "token", "Type": "secret", "Secret value": TOKEN})
    click_button(page, "Next")
    expect(get_input(page, "greeting")).to_have_text("Hi Ada")
    click_button(page, "Remove the row")
    expect(page.get_by_text("Deleted")).to_be_visible()
    click_button(page, "Add a row")
    fill_inputs(page, {"port": "443"})
    click_button(page, "Save the row")
    expect(get_card(page, "Payload")).to_contain_text("443")
    click_button(page, "Launch")
    expect(get_status_badge(page)).to_have_text("success")
    [request] = upstream.requests
    assert request.headers["X-Token"] == TOKEN
    assert request.json()["ports"] == [
        {"port": 22, "gone": True},
        {"port": 443, "__inserted__": True},
    ]


def test_approving_and_aborting(open_page, stack, operator, add_form, add_playbook):
    approval = {"message": "May $(host) go down?", "roles": ["operator"]}
    playbook = add_playbook(build_debug_task("Begun"), build_shell_task("sleep 120"))
    form = add_form(build_field("host"), playbook=playbook, approval=approval)
    requester = create_user_client(stack)
    job = launch_form_job(requester, form, {"host": "db1"})
    requester_page, approver_page = sign_in(open_page(), requester), sign_in(open_page(), operator)
    navigate_to_route(requester_page, f"#/jobs/{job}")
    expect(requester_page.get_by_text("Another user decides")).to_be_visible()
    approver_page.get_by_role("link", name="Approvals").click()
    click_link(approver_page, f"#{job} {form}")
    expect(approver_page.get_by_text("May db1 go down?").first).to_be_visible()
    click_button(approver_page, "Approve")
    expect(get_input(requester_page, "Output")).to_contain_text("Begun")
    click_button(requester_page, "Abort")
    click_button(requester_page, "Abort the job")
    expect(get_status_badge(requester_page)).to_have_text("aborted")


def test_schedule_is_created_edited_and_run_in_the_planner(
    page, admin, add_form, upstream, wait_until
):
    form, name = (
        create_tool_form(admin, add_form, upstream, build_field("host")),
        make_unique_name("yearly"),
    )
    navigate_to_route(sign_in(page, admin), "#/planner")
    click_button(page, "New schedule")
    fill_inputs(page, {"Name": name, "Form": form, "Cron": "0 0 1 1 *", "Extra vars": "host: a"})
    click_button(page, "Create")
    row = page.get_by_role("row").filter(has_text=name)
    click_button(row, "Edit")
    fill_inputs(page, {"Extra vars": "host: b"})
    click_button(page, "Save")
    click_button(row, "Run now")
    assert wait_until(lambda: upstream.requests)[0].json() == {"host": "b"}


def test_dialog_shows_field_errors_and_survives_session_expiry(page, operator, add_form):
    navigate_to_route(sign_in(page, operator), f"#/forms/{add_form()}")
    click_button(page, "Run later")
    fill_inputs(page, {"Name of this run": "later"})
    page.context.clear_cookies()
    click_button(page, "Plan")
    click_button(page, "Use a key instead")
    fill_inputs(page, {"Key": operator.key})
    click_button(page, "Sign in")
    expect(page.locator("dialog:modal")).to_contain_text("Your session had ended.")
    click_button(page, "Plan")
    expect(get_input(page, "When")).to_have_accessible_description(re.compile("is required"))
