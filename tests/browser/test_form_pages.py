"""What a form displays, and the pages for jobs, planned runs and stored jobs."""

from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible, save_screenshots
from tests.browser.steps import click_button, click_link, fill_inputs, get_card, get_input
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.forms import build_field, call_form_tool, create_user_client, make_unique_name
from tests.harness.jobs import create_tool_form, run_job

HELP = """# Before you start
Read the [runbook](https://example.com/runbook), **all** of it.

- Name the `<host>`
- [Not a link](javascript:alert(1)) ![](/loaded) <script>window.ran = 1</script>
"""


def check_page(page, name):
    assert_accessible(page)
    save_screenshots(page, name)


def test_form_shows_help_and_its_stored_job_is_updated(page, admin, operator, add_form, upstream):
    form = create_tool_form(
        admin,
        add_form,
        upstream,
        build_field("host", group="Server", help="It is named *$(host)*."),
        build_field("memory", "number", group="Server"),
        build_field("size", "radio", group="Server", values=["small", "large"], required=True),
        build_field("ports", "table", group="Network", tableFields=[build_field("port", "number")]),
        build_field("confirm", "checkbox", group="Network", placeholder="Are you sure?"),
        help=HELP,
        showHelp=True,
    )
    values = {"host": "a_**b**_<i>", "size": "small"}
    stored_job = call_form_tool(operator, "store_job", form=form, name="usual", values=values)
    navigate_to_route(sign_in(page, operator), "#/stored")
    check_page(page, "stored-jobs")
    click_link(page, "Open")
    help_node = page.locator("details .markdown")
    expect(help_node.locator("strong")).to_have_text("all")
    expect(help_node.locator("a[href]")).to_have_text(["runbook"])
    expect(help_node.locator("script, img")).to_have_count(0)
    expect(page.locator(".help em")).to_have_text(values["host"])
    expect(page.locator(".field-group > h2")).to_have_text(["Server", "Network"])
    expect(get_input(page, "confirm")).to_have_accessible_description("Are you sure?")

    fill_inputs(page, {"host": "db1", "memory": "8"})
    expect(get_card(page, "Payload")).to_contain_text('"memory": 8')
    fill_inputs(page, {"memory": ""})
    expect(get_card(page, "Payload")).not_to_contain_text("memory")
    click_button(page, "Add a row")
    expect(get_input(page, "port")).to_be_focused()
    page.keyboard.type("443\n")
    expect(get_card(page, "Payload")).to_contain_text("443")
    check_page(page, "form")

    click_link(page, "Jobs")
    click_button(page, "Keep editing")
    click_button(page, "Update the stored job")
    click_button(page, "Save")
    expect(page.get_by_text("Saved usual.")).to_be_visible()
    click_link(page, "Stored jobs")
    expect(page.locator("tbody .name")).to_have_text("usual")
    click_button(page, "Edit")
    fill_inputs(page, {"Name": "renamed"})
    click_button(page, "Save")
    expect(page.locator("tbody .name")).to_have_text("renamed")
    assert call_form_tool(operator, "get_stored_job", id=stored_job["id"])["values"] == {
        "host": "db1",
        "size": "small",
        "ports": [{"port": "443"}],
    }


def test_planner_uses_the_browsers_time_zone_and_lists_refresh(
    open_page, stack, admin, add_form, upstream
):
    form = create_tool_form(admin, add_form, upstream, build_field("pin", "password"))
    user = create_user_client(stack, "local/schedulers", "local/operators")
    page, name = sign_in(open_page(timezone_id="Asia/Tokyo"), user), make_unique_name("new-year")
    navigate_to_route(page, "#/forms")
    check_page(page, "forms")
    navigate_to_route(page, "#/planner")
    click_button(page, "New schedule")
    fill_inputs(page, {"Name": name, "Form": form, "Cron": "0 9 1 1 *"})
    check_page(page, "new-schedule")
    click_button(page, "Create")
    row = page.get_by_role("row").filter(has_text=name)
    expect(row).to_contain_text("Asia/Tokyo")
    expect(row).to_contain_text("9:00:00")
    click_button(row, "Run now")
    expect(row.get_by_role("link", name="success")).to_be_visible()
    check_page(page, "planner")
    click_link(row, "success")
    expect(page.locator("h1")).to_contain_text(form)

    navigate_to_route(page, f"#/jobs?form={form.upper()}")
    job = run_job(user, form, {"pin": "a-typed-password"})
    expect(page.locator("tbody tr")).to_have_count(2)
    check_page(page, "jobs")
    click_link(page, f"#{job['id']} {form}")
    actions = page.locator(".page-header .button")
    expect(actions).to_have_text(["Relaunch", "Delete", "Download"])
    check_page(page, "job")
