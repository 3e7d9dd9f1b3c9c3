"""Whose permissions a schedule's runs use, and whether those still cover its request."""

from collections.abc import Sequence
from typing import Any

from sidelane_contracts.schedules import list_references
from sidelane_core.errors import ServiceError
from sidelane_runtime.identity import is_user
from sidelane_runtime.model_lookup import get_model
from sidelane_runtime.records import Registry
from sidelane_scheduler.schedules.documents import ScheduleDocument
from sidelane_scheduler.schedules.kinds import ScheduleContext
from sidelane_tools.tool_selection import Policy, list_transitive_tools, select_tools
from sidelane_validation.agent import Agent, Reference
from sidelane_validation.identity import Key, compile_globs
from sidelane_validation.users import UserAccount

_MAX_LISTED_TOOLS = 10


async def describe_owner(registry: Registry, document: ScheduleDocument) -> dict[str, Any]:
    """Build the `runs_as` field of the view of `document`. `name` is None for a revoked key."""
    key_id, username = document["owner"]["key"], document["owner"]["user"]
    if key_id is None or is_user(key_id):
        user = registry.get_record(UserAccount, document["org"], key_id or username or "")
        return {"type": "user", "name": username, "exists": user is not None}
    key = await registry.find_record(Key, document["org"], key_id)
    return {"type": "key", "name": key.name if key else None, "exists": key is not None}


async def require_permissions(context: ScheduleContext, document: ScheduleDocument) -> None:
    """Raise `forbidden` if the owner lost access to a tool, which a turn would silently omit.

    Tools that the policy already excluded when the request was saved remain excluded silently.
    """
    if not (references := list_tool_references(context)):
        return
    caller = await context.get_caller()
    permitted = _list_reachable_tools(context, references, caller.can_call_tool)
    saved_policy = document.get("saved_policy")
    if saved_policy is None:
        # No policy was stored. A user was a manager; a key is assumed to need at least one tool.
        saved_policy = caller.tools if permitted and not is_user(caller.key) else ("*",)
    matches = compile_globs(tuple(saved_policy))
    expected = _list_reachable_tools(context, references, lambda name: bool(matches(name)))
    if forbidden := sorted(expected - permitted):
        owner = await describe_owner(context.runs.runtime.registry, document)
        message = (
            f"This schedule runs as the {owner['type']} {owner['name']}, which may no longer call "
            f"{', '.join(forbidden[:_MAX_LISTED_TOOLS])}. "
            "Restore the permission, or take over the schedule."
        )
        raise ServiceError("forbidden", message)


def list_tool_references(context: ScheduleContext) -> list[Reference]:
    """List the tools of a validated request. A turn's agent is replaced by the agent's tools."""
    request, registry, org = context.request, context.runs.runtime.registry, context.requester.org
    agent_name = (request.get("agent") or {}).get("name")
    if not agent_name and (model := request.get("model")) and not get_model(registry, org, model):
        agent_name = model
    agent = registry.get_record(Agent, org, agent_name) if agent_name else None
    return [*list_references(request | {"agent": None}), *(agent.spec.tools if agent else ())]


def _list_reachable_tools(
    context: ScheduleContext, references: Sequence[Reference], policy: Policy
) -> set[str]:
    catalog, org = context.runs.tools.catalog, context.requester.org
    selection = select_tools(catalog, org, references, policy)
    tools = (*selection.tools.values(), *list_transitive_tools(catalog, org, selection, policy))
    return selection.turn_tools.union(tool.name for tool in tools)
