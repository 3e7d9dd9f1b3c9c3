"""The Python client, the CLI and declaration files know policies."""

from pathlib import Path

import pytest

from sidelane import Forbidden

DECLARATIONS = """
policies:
  - name: large
    tools: [api__refund]
    when: arguments.amount > 100
    effect: deny
  - name: hold
    tools: ["*"]
    when: conversation.untrusted
    effect: require_approval
    notify: api__refund
api_connectors:
  - name: refund
    http_url: URL
    parameters: {type: object, properties: {amount: {type: integer}}}
"""


def test_applied_policies_are_tested_enforced_and_exported(cli, client, upstream):
    Path("policies.yaml").write_text(DECLARATIONS.replace("URL", upstream.url))
    cli("apply", "-f", "policies.yaml")
    output = cli("policies", "test", "api__refund", "amount=500").stdout
    assert output == "deny\n  large on api__refund: deny\n"
    assert (
        client.policies.test("api__refund", {"amount": 5}, untrusted=True).matches[0]["name"]
        == "hold"
    )
    with pytest.raises(Forbidden) as raised:
        client.call("api__refund", {"amount": 500})
    assert raised.value.code == "policy_denied"

    assert "large" in cli("get", "policies").stdout
    assert "policies/hold" in cli("delete", "connector", "refund", fails=True).error_text
    cli("apply", "-f", "-", stdin=cli("export").stdout)
    assert [policy.version for policy in client.policies.list()] == [1, 1]
