"""Test helpers that build forms and call the form tools."""

import secrets

import yaml
from hypothesis import strategies as st

CONFIG = {
    "roles": [
        {"name": "admin", "groups": ["local/admins"]},
        {"name": "operator", "groups": ["local/operators"], "options": {"allowJobRelaunch": True}},
        {
            "name": "scheduler",
            "groups": ["local/schedulers"],
            "options": {"allowScheduledJobs": True},
        },
        {
            "name": "restricted",
            "groups": ["local/restricted"],
            "options": {
                "allowPlannedJobs": False,
                "allowStoredJobs": False,
                "allowVerboseMode": False,
            },
        },
        {"name": "barred", "groups": ["local/barred"], "options": {"allowLogin": False}},
    ],
    "constants": {"REGION": "eu-west", "api_token": "a-constant-token"},
}


def build_form(name, *fields, **properties):
    defaults = {"type": "ansible", "playbook": "site.yaml", "roles": ["public"]}
    return {"name": name, **defaults, "fields": list(fields), **properties}


def build_subform(name, *fields):
    return {"name": name, "type": "subform", "fields": list(fields)}


def build_field(name, kind="text", **properties):
    return {"name": name, "type": kind, **properties}


def build_expression_field(name, expression, **properties):
    return build_field(name, "expression", expression=expression, **properties)


def write_yaml(file, value):
    """Write `value` to `file` atomically, so that a service never reads a partial file."""
    file.parent.mkdir(parents=True, exist_ok=True)
    temporary_file = file.with_suffix(".draft")
    temporary_file.write_text(yaml.safe_dump(value, sort_keys=False))
    temporary_file.replace(file)


def build_special_text_strategy():
    special_characters = "'\"\\\n\r`/*.()[]|;:#&?=~ \u2028é😀\0"
    fragments = ["$(x)", "$(y)", "${x}", "{{ 6*7 }}", "\\(1)", "ab", "$&", "--", ":p0"]
    return st.lists(st.sampled_from([*special_characters, *fragments]), max_size=8).map("".join)


def make_unique_name(prefix):
    return f"{prefix}_{secrets.token_hex(4)}"


def create_user_client(stack, *groups, **key_fields):
    """Create a user (`.username`) in `groups`; return a client with the user's key (`.key`)."""
    admin, username = stack.create_client(), make_unique_name("user")
    response = admin.post("/users", json={"username": username, "groups": groups})
    assert response.status_code == 201, response.text
    client = stack.create_client(
        admin.post("/keys", json={"user": username, **key_fields}).json()["key"]
    )
    client.username = username
    return client


def post_form_rpc(client, method, params=None):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    return client.post("/forms/mcp", json=message)


def call_form_tool(client, tool, /, **arguments):
    """Call `tool` and return its structured content, which has `code` if it was rejected."""
    response = post_form_rpc(client, "tools/call", {"name": tool, "arguments": arguments})
    result = response.json().get("result")
    assert result and "structuredContent" in result, response.text
    assert result["isError"] == ("code" in result["structuredContent"])
    return result["structuredContent"]


def get_fields_by_name(report):
    return {entry["name"]: entry for entry in report["fields"]}
