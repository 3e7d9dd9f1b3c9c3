"""`list_forms`, `get_form` and `resolve_field` at `/forms/mcp`."""

import asyncio
import hashlib
import json

import psutil
import pytest

from tests.harness.forms import (
    CONFIG,
    build_expression_field,
    build_field,
    build_form,
    build_subform,
    call_form_tool,
    create_user_client,
    get_fields_by_name,
    make_unique_name,
    post_form_rpc,
    write_yaml,
)
from tests.harness.mcp_sdk import open_official_client
from tests.harness.polling import wait_until, wait_until_async


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_official_client_resolves_a_form(stack, admin, add_form, upstream, mode):
    credential_name = make_unique_name("inventory")
    response = admin.post(
        "/credentials", json={"name": credential_name, "user": "u", "password": "pw-123456"}
    )
    assert response.json()["password"] == {"has_value": True}
    upstream.on("/volumes", lambda request: [{"id": 7, "name": request.query["site"] + "-vol"}])
    lookup = f"fn.fnRestBasic('get','{upstream.url}/volumes?site=$(site)','','{credential_name}')"
    name = add_form(
        build_field("site", required=True),
        build_field("volume", "enum", expression=lookup, default="__auto__", valueColumn="name"),
        build_expression_field("by", "'$(__user__.username) in $(REGION)'"),
        build_field("login", "credential", expression=f"'{credential_name}'"),
        roles=["operator"],
    )
    user = create_user_client(stack, "local/operators")

    async with open_official_client(f"{stack.url}/forms/mcp", user.key, mode) as client:

        async def resolve_form(**values):
            result = await client.call_tool("resolve_field", {"form": name, "values": values})
            assert json.loads(result.content[0].text) == result.structured_content
            return result.structured_content

        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        first, second = await resolve_form(), await resolve_form(site="R&D")
        last = await resolve_form(site="R&D", volume="R&D-vol")
        error_result = await client.call_tool("get_form", {"name": "nothing"})

    assert all(tools[n].annotations.read_only_hint for n in ("list_forms", "resolve_field"))
    assert (first["missing"], first["waiting"]) == (["site"], ["volume"])
    assert get_fields_by_name(second)["volume"]["options"] == [{"id": 7, "name": "R&D-vol"}]
    assert second["missing"] == ["volume"] and "payloadHash" not in second
    author = f"{user.username} in eu-west"
    extravars = {"site": "R&D", "volume": "R&D-vol", "by": author, "login": credential_name}
    assert (last["modeledExtravars"], last["credentials"]) == (
        extravars,
        {"login": credential_name},
    )
    payload = {"form": name, "extravars": extravars, "credentials": {"login": credential_name}}
    text = json.dumps(payload, sort_keys=True, separators=(",", ":"))
    assert last["payloadHash"] == "sha256:" + hashlib.sha256(text.encode()).hexdigest()
    assert upstream.requests[-1].headers["Authorization"] == "Basic dTpwdy0xMjM0NTY="
    assert error_result.is_error and error_result.structured_content["code"] == "not_found"


def test_roles_control_form_access(stack, admin, add_form):
    public, staff, admins = add_form(), add_form(roles=["operator"]), add_form(roles=[])

    def list_form_names(client):
        names = {entry["name"] for entry in call_form_tool(client, "list_forms")["forms"]}
        return names & {public, staff, admins}

    guest = create_user_client(stack)
    assert list_form_names(guest) == {public}
    assert list_form_names(create_user_client(stack, "local/operators")) == {public, staff}
    assert (
        list_form_names(admin)
        == list_form_names(create_user_client(stack, "local/admins"))
        == {public, staff, admins}
    )
    assert call_form_tool(guest, "get_form", name=staff)["code"] == "access_denied"
    assert call_form_tool(guest, "resolve_field", form=staff)["code"] == "access_denied"
    admin.patch(f"/users/{guest.username}", json={"groups": ["local/operators"]})
    wait_until(lambda: list_form_names(guest) == {public, staff})


def test_keys_of_a_deleted_user_stay_invalid_when_the_username_is_reused(stack, admin):
    deleted_user, other = create_user_client(stack), create_user_client(stack)
    path = f"/users/{deleted_user.username}"
    assert admin.delete(path, headers={"If-Match": '"9"'}).status_code == 412
    assert deleted_user.get("/tools").status_code == 200
    assert admin.delete(path).status_code == 204
    response = admin.post(
        "/users", json={"username": deleted_user.username, "groups": ["local/admins"]}
    )
    assert response.status_code == 201
    assert [client.get("/tools").status_code for client in (deleted_user, other)] == [401, 200]


def test_key_requires_an_existing_user_of_the_default_organisation(stack, admin, api):
    def create_key_client(creator, **fields):
        return stack.create_client(creator.post("/keys", json=fields).json()["key"])

    operator = create_user_client(stack, "local/admins").username
    for client in (
        create_key_client(admin),
        create_key_client(admin, user="admin"),
        create_key_client(api, user=operator),
        create_user_client(stack, "local/barred"),
    ):
        assert call_form_tool(client, "list_forms")["code"] == "access_denied"
        assert post_form_rpc(client, "tools/list").status_code == 403
    assert api.post("/users", json={"username": "eve"}).status_code == 403
    assert create_user_client(stack).post("/credentials", json={"name": "c"}).status_code == 403


def test_key_policy_restricts_the_form_tools(stack):
    user = create_user_client(stack, policy={"tools": ["forms__list_forms"]})
    tools = post_form_rpc(user, "tools/list").json()["result"]["tools"]
    assert [tool["name"] for tool in tools] == ["list_forms"]
    assert call_form_tool(user, "get_form", name="x")["code"] == "access_denied"


@pytest.mark.parametrize(
    ("body", "expected_field"),
    [
        ({"password": "x"}, "username"),
        ({"username": "ann", "groups": ["admins"]}, "groups"),
        ({"username": "ann", "password": ""}, "password"),
    ],
)
def test_invalid_user_is_rejected_with_the_field_name(admin, body, expected_field):
    response = admin.post("/users", json=body)
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, expected_field)


def test_a_credential_is_found_by_name_fallback_or_one_regex_match(admin, add_form):
    prefix = make_unique_name("c")
    for name in (f"{prefix}_prod", f"{prefix}_preprod"):
        admin.post("/credentials", json={"name": name, "user": name})
    name = add_form(
        build_field("name"), build_expression_field("user", "fn.fnCredentials($(name)).user")
    )

    def find_user(requested_name):
        report = call_form_tool(admin, "resolve_field", form=name, values={"name": requested_name})
        assert report["complete"] is (report["invalid"] != ["user"])
        return get_fields_by_name(report)["user"].get("value")

    assert find_user(f"{prefix}_prod") == find_user(f"nothing, {prefix}_prod") == f"{prefix}_prod"
    assert find_user(f"{prefix}_pre.*") == f"{prefix}_preprod"
    assert find_user(f"{prefix}_.*") is find_user("(") is None


def test_get_form_describes_fields_and_masks_secrets(admin, add_form):
    row = build_subform(
        make_unique_name("row"), build_field("pw", "password", default="row-default-pw")
    )
    name = add_form(
        build_field("a"),
        build_field("b", "local", expression="'$(a)'"),
        build_field("rows", "list", subform=row["name"], default=[{"pw": "list-default-pw"}]),
        subforms=[row],
    )
    description = call_form_tool(admin, "get_form", name=name)
    a, b, _ = description["fields"]
    assert (a["dynamic"], a["dependsOn"], b["dynamic"], b["dependsOn"]) == (False, [], True, ["a"])
    assert (b["type"], b["runLocal"], b["output"]) == ("expression", True, False)
    assert description["constants"] == {"REGION": "eu-west", "api_token": "**NOLOG**"}
    assert description["subforms"][0]["name"] == row["name"] and description["supported"]
    assert "default-pw" not in json.dumps(description)


def test_errors_have_a_code(admin, add_form):
    row = build_subform(make_unique_name("row"), build_field("host"))
    name = add_form(
        build_field("doc", "file"), build_field("rows", "list", subform=row["name"]), subforms=[row]
    )

    def get_code(**arguments):
        return call_form_tool(admin, "resolve_field", **{"form": name} | arguments).get("code")

    assert get_code() is get_code(subform=row["name"]) is None
    assert get_code(form="nothing") == get_code(subform="nothing") == "not_found"
    assert get_code(form=row["name"]) == get_code(values={"doc": {"path": "/x"}}) == "unsupported"
    assert (
        get_code(field="nothing")
        == get_code(values=[])
        == get_code(maxOptions=5001)
        == "invalid_request"
    )
    assert get_code(expression="1") == get_code(values={"rows": [{}] * 501}) == "invalid_request"
    assert (
        post_form_rpc(admin, "tools/call", {"name": "run_expression"}).json()["error"]["code"]
        == -32602
    )


def test_edits_are_reloaded_and_an_invalid_file_does_not_affect_others(admin, add_form, forms_dir):
    name, other = add_form(build_field("a", default="1")), add_form()
    before = call_form_tool(admin, "resolve_field", form=name)
    file = forms_dir / "forms" / f"{name}.yaml"

    write_yaml(file, build_form(name, build_field("a", default="1", label="Renamed")))
    wait_until(lambda: call_form_tool(admin, "get_form", name=name)["fields"][0].get("label"))
    after = call_form_tool(admin, "resolve_field", form=name)
    assert after["payloadHash"] == before["payloadHash"]
    assert after["formFingerprint"] != before["formFingerprint"]

    file.write_text("name: x\nfields: [\n")
    errors = wait_until(lambda: call_form_tool(admin, "list_forms").get("errors"))
    assert (errors[0]["file"], errors[0]["line"]) == (f"forms/{name}.yaml", 3)
    assert call_form_tool(admin, "resolve_field", form=other)["complete"]


def test_invalid_config_disables_all_forms_until_fixed(start_stack, tmp_path):
    write_yaml(tmp_path / "forms/a.yaml", build_form("a"))
    (tmp_path / "config.yaml").write_text("roles:\n  - groups: []\n")
    admin = start_stack(["gateway", "forms"], {"SIDELANE_FORMS_DIR": tmp_path}).create_client()
    assert "config.yaml, line 2" in call_form_tool(admin, "list_forms")["message"]
    write_yaml(tmp_path / "config.yaml", CONFIG)
    wait_until(lambda: call_form_tool(admin, "list_forms").get("forms"))


def test_rest_helpers_apply_the_egress_address_policy(start_stack, tmp_path, upstream):
    write_yaml(
        tmp_path / "forms/a.yaml",
        build_form("a", build_expression_field("x", f"fn.fnRestBasic('get','{upstream.url}')")),
    )
    env = {"SIDELANE_FORMS_DIR": tmp_path, "SIDELANE_EGRESS_ALLOW": None}
    report = call_form_tool(
        start_stack(["gateway", "forms"], env).create_client(), "resolve_field", form="a"
    )
    assert "SIDELANE_EGRESS_ALLOW" in report["fields"][0]["error"]
    assert not upstream.requests


async def test_infinite_loop_does_not_block_other_users(stack, add_form):
    infinite_form = add_form(
        build_expression_field("loop", "while (true) {}", default="fallback"),
        build_expression_field("n", "[1][0]"),
    )
    fast_form = add_form(build_expression_field("n", "6 * 7"))
    blocked_user, other = create_user_client(stack), create_user_client(stack)
    blocked_task = asyncio.create_task(
        asyncio.to_thread(call_form_tool, blocked_user, "resolve_field", form=infinite_form)
    )
    service = psutil.Process(stack.get_pid("forms"))

    async def has_running_worker():
        return any(child.status() == "running" for child in service.children())

    await wait_until_async(has_running_worker)
    for _ in range(5):
        report = await asyncio.to_thread(call_form_tool, other, "resolve_field", form=fast_form)
        assert report["modeledExtravars"] == {"n": 42}
    assert not blocked_task.done()

    report = await blocked_task
    assert report["fields"][0]["status"] == "error" and "time limit" in report["fields"][0]["error"]
    assert report["modeledExtravars"] == {"loop": "fallback", "n": 1}
