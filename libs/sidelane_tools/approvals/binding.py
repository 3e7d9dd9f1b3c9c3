"""The identity of a call: what must be equal for two calls to be the same one.

These hashes are unkeyed, so they can be brute-forced. Store only the vault's digest of them.
"""

import hashlib
import json
from collections.abc import Collection

from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolCall
from sidelane_core.sensitive_values import Variables
from sidelane_tools.call_relay import MCP_ROUND_KEY
from sidelane_tools.catalog import CatalogSnapshot
from sidelane_tools.dependency_graph import list_dependencies
from sidelane_tools.prepared_call import PreparedCall
from sidelane_tools.tool import Tool
from sidelane_validation.policy import Approver


def hash_json(value: object) -> str:
    """Hash `value` regardless of the order of its keys. `1`, `1.0` and `true` all differ."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def list_secret_names(snapshot: CatalogSnapshot, variables: Variables) -> set[str]:
    return variables.names & (snapshot.secret_names | variables.secret_names)


def select_bound_variables(
    snapshot: CatalogSnapshot, caller: Caller, variables: Variables
) -> Variables:
    """Omit secrets if `caller` has an end user, so that a token refresh voids no approval."""
    if not caller.end_user:
        return variables
    return variables.select_names(variables.names - list_secret_names(snapshot, variables))


def list_involved_tools(snapshot: CatalogSnapshot, call: PreparedCall) -> list[Tool]:
    """Return the named tool, those behind it, and every tool that the target can call."""
    delegates = [tool for tool, _ in call.delegates]
    return [call.tool, *delegates, *list_dependencies(snapshot, call.target)]


def hash_dependencies(snapshot: CatalogSnapshot, tool: Tool) -> str:
    """Hash the definitions of every tool that `tool` can call."""
    return hash_json(_describe_definitions(list_dependencies(snapshot, tool)))


def hash_approval_binding(
    snapshot: CatalogSnapshot,
    call: PreparedCall,
    tools: Collection[Tool],
    approver: Approver,
    revision: str,
) -> str:
    """Hash what an approval of `call` covers. `tools` is the result of `list_involved_tools`."""
    definitions = _describe_definitions(tools)
    # The target's arguments follow from the aliases' versions, the arguments and the variables.
    request = _describe_request(snapshot, call.caller, call.variables)
    return hash_json([request, approver, call.tool.name, definitions, revision, call.arguments])


def hash_composite_call(snapshot: CatalogSnapshot, call: ToolCall) -> str:
    """Hash `call` without its version, so that an edit does not repeat the calls that it made."""
    # `call_path` identifies a nested call, whose narrowed variables change with the policies.
    variables = Variables() if call.caller.call_path else call.variables
    request = _describe_request(snapshot, call.caller, variables)
    return hash_json([request, call.caller.call_path, call.ref.id, call.arguments])


def compute_resume_key(call: PreparedCall) -> str | None:
    """Hash what distinguishes the continuation of a paused `call` from an identical new call."""
    if call.target.is_composite:
        # As in `hash_composite_call`, so a call with this key finds the paused call's state.
        return hash_json(["call_path", call.caller.call_path])
    round_key = MCP_ROUND_KEY.get()
    return hash_json(["round", round_key.value]) if round_key and round_key.value else None


def _describe_definitions(tools: Collection[Tool]) -> object:
    # An MCP server can change a tool's definition without a new version of its declaration.
    return {
        tool.name: [tool.ref.id, tool.ref.version, tool.description, tool.parameters.schema]
        for tool in tools
    }


def _describe_request(snapshot: CatalogSnapshot, caller: Caller, variables: Variables) -> object:
    return [
        [caller.key, caller.user, caller.end_user, caller.depth],
        # A nested call may have only some variables. `partition` covers all, including secrets.
        None if caller.end_user else caller.partition,
        sorted(variables.names),
        dict(select_bound_variables(snapshot, caller, variables).reveal()),
    ]
