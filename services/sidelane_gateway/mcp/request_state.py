"""Seals an upstream server's `requestState`, which may contain secrets, for a client to hold."""

import hashlib
import json
import time

from sidelane_contracts.calls import ToolCall
from sidelane_contracts.mcp_interaction import INPUT_TIMEOUT_SECONDS, InputRound
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_runtime.vault_client import VaultClient

_OWNER = "mcp_request_state"
_NAME = "requestState"


async def seal_request_state(vault: VaultClient, call: ToolCall, state: str | None) -> str:
    expires_at = time.time() + INPUT_TIMEOUT_SECONDS
    plaintext = Secret(json.dumps([_compute_binding(call), expires_at, state]))
    return (await vault.seal_secrets(call.caller.org, _OWNER, {_NAME: plaintext}))[_NAME]


async def open_request_state(vault: VaultClient, call: ToolCall, sealed: str) -> InputRound | None:
    """Return a round with the server's state, or None if `sealed` is invalid for `call`."""
    try:
        opened = await vault.open_secrets(call.caller.org, _OWNER, {_NAME: sealed})
    except ServiceError as error:
        # An unknown key version is also `unavailable`, but has no `retry_after`.
        if error.retry_after:
            raise
        return None
    binding, expires_at, state = json.loads(opened[_NAME].reveal())
    is_valid = binding == _compute_binding(call) and time.time() < expires_at
    return InputRound(state=state) if is_valid else None


def _compute_binding(call: ToolCall) -> str:
    # `partition` is a fingerprint of all the request's variables, including those not forwarded.
    caller = call.caller
    fields = [
        caller.principal,
        caller.user,
        caller.partition,
        call.ref.id,
        call.tool,
        call.arguments,
    ]
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
