"""The fifteen tools, through the official client and the catalogue."""

from contextlib import AsyncExitStack

import pytest

from tests.harness.api import assert_created, call_tool_ok, create_key_client
from tests.harness.forms import (
    build_expression_field,
    build_field,
    call_form_tool,
    create_user_client,
    make_unique_name,
    post_form_rpc,
)
from tests.harness.jobs import (
    build_debug_task,
    create_tool_form,
    format_future_time,
    wait_for_job,
    wait_for_schedule_run,
)
from tests.harness.mcp_sdk import open_official_client
from tests.system.turns.common import post_turn

BASE_TOOLS = {"list_forms", "get_form", "resolve_field", "launch_job", "relaunch_job", "get_job"}
SCHEDULE_TOOLS = {"list_schedules", "get_schedule", "delete_schedule"}
STORED_JOB_TOOLS = {"list_stored_jobs", "get_stored_job", "store_job", "delete_stored_job"}
ALL_TOOLS = BASE_TOOLS | SCHEDULE_TOOLS | STORED_JOB_TOOLS | {"plan_job", "create_schedule"}
MUTATING_TOOLS = {"launch_job", "relaunch_job", "plan_job", "create_schedule", "delete_schedule"}
MUTATING_TOOLS |= {"store_job", "delete_stored_job"}


def list_form_tools(client):
    return {
        tool["name"]: tool for tool in post_form_rpc(client, "tools/list").json()["result"]["tools"]
    }


async def test_resolve_launch_relaunch_plan_and_store_with_three_users(
    stack, add_form, add_playbook
):
    name = add_form(
        build_field("host", required=True),
        build_field("size", "enum", values=["small", "large"], required=True),
        build_expression_field("label", "'$(host)-$(size)'"),
        playbook=add_playbook(
            build_debug_task("made {{ label }} for {{ ansibleforms_user.username }}")
        ),
        roles=["operator", "scheduler"],
    )
    users = [
        create_user_client(stack, f"local/{entry}")
        for entry in ("operators", "schedulers", "restricted")
    ]
    async with AsyncExitStack() as clients:

        async def connect(user):
            client_context = open_official_client(f"{stack.url}/forms/mcp", user.key, "auto")
            client = await clients.enter_async_context(client_context)

            async def call_tool(tool, /, **arguments):
                result = await client.call_tool(tool, arguments)
                assert result.is_error == ("code" in result.structured_content)
                return result.structured_content

            return call_tool

        operator, scheduler, outsider = [await connect(user) for user in users]

        def wait_for_output(launched):
            return wait_for_job(users[0], launched["id"])["output"]

        values = {}
        for field_name, value in ("host", "web1"), ("size", "small"):
            assert (await operator("resolve_field", form=name, values=values))["missing"][
                0
            ] == field_name
            values[field_name] = value
        report = await operator("resolve_field", form=name, values=values)
        assert report["modeledExtravars"] == values | {"label": "web1-small"}
        launch_arguments = {
            "form": name,
            "values": values,
            "expectedPayloadHash": report["payloadHash"],
        }
        assert (await outsider("launch_job", **launch_arguments))["code"] == "access_denied"
        first = await operator("launch_job", **launch_arguments)
        assert f"made web1-small for {users[0].username}" in wait_for_output(first)
        tail = (await operator("get_job", id=first["id"], tail=2))["output"]
        assert tail.count("\n") == 2 and "ok=1" in tail
        assert (await scheduler("get_job", id=first["id"]))["code"] == "access_denied"

        relaunch_arguments = {"id": first["id"], "values": {"size": "large"}}
        preview = await operator("relaunch_job", **relaunch_arguments, preview=True)
        assert preview["modeledExtravars"]["label"] == "web1-large" and "id" not in preview
        relaunched = await operator(
            "relaunch_job", **relaunch_arguments, expectedPayloadHash=preview["payloadHash"]
        )
        assert relaunched["relaunchOf"] == first["id"] and "made web1-large" in wait_for_output(
            relaunched
        )

        planned = await operator(
            "plan_job",
            **launch_arguments,
            name=make_unique_name("later"),
            run_at=format_future_time(0),
        )
        assert (
            f"for {users[0].username}" in wait_for_schedule_run(users[0], planned["id"])["output"]
        )
        schedule_list = await scheduler("list_schedules", form=name)
        assert [entry["runsAs"] for entry in schedule_list["schedules"]] == [users[0].username]

        stored = await operator("store_job", form=name, name="usual", values=values)
        stored_job_arguments = {
            "form": name,
            "storedJob": {"id": stored["id"]},
            "values": {"host": "web2"},
        }
        payload_hash = (await operator("resolve_field", **stored_job_arguments))["payloadHash"]
        last = await operator(
            "launch_job", **stored_job_arguments, expectedPayloadHash=payload_hash
        )
        assert "made web2-small" in wait_for_output(last)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (["local/restricted"], BASE_TOOLS),
        ([], ALL_TOOLS - {"create_schedule"}),
        (
            ["local/schedulers", "local/restricted"],
            BASE_TOOLS | SCHEDULE_TOOLS | {"create_schedule"},
        ),
        (["local/admins"], ALL_TOOLS),
    ],
)
def test_tool_list_depends_on_role_options(stack, groups, expected):
    user = create_user_client(stack, *groups)
    assert list_form_tools(user).keys() == expected
    for tool in ALL_TOOLS - expected:
        assert call_form_tool(user, tool)["code"] == "access_denied"


def test_annotations_identify_mutating_tools(admin):
    annotations = {name: tool["annotations"] for name, tool in list_form_tools(admin).items()}
    assert {name for name in annotations if not annotations[name]["readOnlyHint"]} == MUTATING_TOOLS
    assert {
        name for name in annotations if annotations[name].get("destructiveHint")
    } == MUTATING_TOOLS - {"store_job"}


def test_read_only_server_disables_mutating_tools(start_stack, add_form):
    env = {"MCP_READ_ONLY": "1", "SIDELANE_ANSIBLE_PLAYBOOK": "not-installed"}
    admin, name = start_stack(["gateway", "forms"], env).create_client(), add_form()
    assert list_form_tools(admin).keys() == ALL_TOOLS - MUTATING_TOOLS
    assert {call_form_tool(admin, tool)["code"] for tool in MUTATING_TOOLS} == {"access_denied"}
    assert admin.post("/tools/forms__launch_job/call", json={}).status_code == 404
    codes = {admin.post(f"/api/v2/tools/{tool}", json={}).json()["code"] for tool in MUTATING_TOOLS}
    assert codes == {"access_denied"} and admin.post("/api/v2/tools/list_forms").is_success
    # Users can still launch through REST; the error says why this server cannot run a playbook.
    response = admin.post("/api/v2/job", json={"formName": name, "rawFormData": {}})
    assert response.status_code == 422 and "Install sidelane[ansible]" in response.json()["error"]


def test_the_catalogue_has_the_same_tools(stack, admin, api, operator, add_form, upstream):
    name = create_tool_form(admin, add_form, upstream, build_field("text"))
    launched = call_tool_ok(operator, "forms__launch_job", {"form": name, "values": {"text": "hi"}})
    assert wait_for_job(operator, launched["structured_content"]["id"])["status"] == "success"
    assert upstream.requests[0].json() == {"text": "hi"}
    denied = call_tool_ok(create_user_client(stack, "local/restricted"), "forms__list_stored_jobs")
    assert denied["structured_content"]["code"] == "access_denied"
    assert api.post("/tools/forms__list_forms/call", json={}).status_code == 404


def test_the_catalogue_lists_by_role(stack, admin, start_model):
    toolset = assert_created(
        admin.post("/toolsets", json={"name": make_unique_name("set"), "tools": ["forms__*"]})
    )
    list_request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    restricted, userless_key = (
        create_user_client(stack, "local/restricted"),
        create_key_client(stack, admin),
    )
    for user, expected in (admin, ALL_TOOLS), (restricted, BASE_TOOLS), (userless_key, set()):
        names = {tool["name"] for tool in user.get("/tools").json()["data"]}
        assert {name[7:] for name in names if name.startswith("forms__")} == expected
        members = user.post(toolset["mcp_path"], json=list_request).json()["result"]["tools"]
        assert {tool["name"].removeprefix("forms__") for tool in members} == expected
    model = start_model("Done.")
    post_turn(restricted, model, {"type": "toolset", "name": toolset["name"]}, values={})
    assert {name.removeprefix("forms__") for name in model.get_tool_names()} == BASE_TOOLS
