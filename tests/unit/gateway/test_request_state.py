"""The expiry of a sealed `requestState`."""

import time

from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolCall, ToolRef
from sidelane_contracts.mcp_interaction import INPUT_TIMEOUT_SECONDS
from sidelane_core.sensitive_values import Secret, Variables
from sidelane_gateway.mcp.request_state import open_request_state, seal_request_state


class PlaintextVault:
    async def seal_secrets(self, org, owner, secrets):
        return {name: secret.reveal() for name, secret in secrets.items()}

    async def open_secrets(self, org, owner, sealed):
        return {name: Secret(text) for name, text in sealed.items()}


def build_call(**arguments):
    return ToolCall(
        caller=Caller(org="org", key="key"),
        tool="mcp__crm__work",
        ref=ToolRef(org="org", id="server", version=1),
        arguments=arguments,
        variables=Variables(),
    )


async def test_state_ignores_argument_order_and_expires(monkeypatch):
    vault, retried_call = PlaintextVault(), build_call(b=2, a=1)
    sealed = await seal_request_state(vault, build_call(a=1, b=2), "state")
    assert (await open_request_state(vault, retried_call, sealed)).state == "state"

    expired_at = time.time() + INPUT_TIMEOUT_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: expired_at)
    assert await open_request_state(vault, retried_call, sealed) is None
