"""Test helpers for policies."""

from tests.harness.api import assert_created, create_connector, post_call

READ, SEND = "api__read", "api__send"
DENIED = "This conversation has read untrusted text."


def create_policy(client, tools, when="true", effect="deny", name="rule", **fields):
    body = {"name": name, "tools": tools, "when": when, "effect": effect, **fields}
    return assert_created(client.post("/policies", json=body))


def get_error_code(response):
    """Return the problem's `code`, or None for a successful response."""
    return None if response.is_success else response.json()["code"]


def declare_tools(client, upstream):
    create_connector(client, upstream.url + "/read", "read")
    create_connector(client, upstream.url + "/send", "send", request={"method": "POST"})
    create_policy(client, [READ, "mcp__*"], effect="mark_untrusted", name="mark")
    create_policy(client, ["api__*"], "conversation.untrusted && !tool.read_only", message=DENIED)


def can_send(client, headers=None):
    code = get_error_code(post_call(client, SEND, headers=headers))
    assert code in (None, "policy_denied")
    return code is None


def build_header(conversation):
    return {"Sidelane-Conversation": conversation}
