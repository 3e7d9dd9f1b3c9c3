"""Finds the toolsets and schedules that depend on a record, which `Record.tools_used` omits.

Schedules are read from MongoDB, so that a deletion does not need a running scheduler.
"""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any, NotRequired, TypedDict

from pydantic_core import from_json

from sidelane_contracts.schedules import SCHEDULES, list_references
from sidelane_core.errors import ServiceError
from sidelane_gateway.crud.context import CollectionContext
from sidelane_runtime.mongo.database import Document, iterate_documents
from sidelane_runtime.records import Record
from sidelane_validation.agent import Reference
from sidelane_validation.identity import DEPLOYMENT, Organization
from sidelane_validation.mcp.server import McpServer
from sidelane_validation.toolset import Toolset
from sidelane_validation.users import UserAccount

_MAX_LISTED_DEPENDANTS = 20


class ScheduleProjection(TypedDict):
    """The stored fields of the scheduler's documents that the gateway reads."""

    org: str
    name: str
    # If `text` is ciphertext, `summary` has its `enabled` and the names in its `request`.
    text: str | bytes
    summary: NotRequired[str]
    next_run_at: datetime | None


def require_no_dependants(name: str, dependants: list[str], advice: str = "") -> None:
    if not dependants:
        return
    names_text = ", ".join(sorted(dependants)[:_MAX_LISTED_DEPENDANTS])
    if (omitted_count := len(dependants) - _MAX_LISTED_DEPENDANTS) > 0:
        names_text += f" and {omitted_count} more"
    raise ServiceError("conflict", f"{name} is used by {names_text}. {advice}".strip())


def find_dependent_toolsets(
    context: CollectionContext, record: Record[Any]
) -> list[Record[Toolset]]:
    """Return the toolsets with a member that `record` provides, or with `record` in `servers`.

    `mcp__crm__*` depends on the server `crm`. `api__*` depends on no single connector.
    """
    return [
        toolset
        for toolset in context.registry.list_records(Toolset, record.org)
        if any(record.spec.provides_tool(member.name) for member in toolset.spec.members)
        or (record.model is McpServer and record.name in toolset.spec.servers)
    ]


async def find_dependent_schedules(context: CollectionContext, record: Record[Any]) -> list[str]:
    """Return the schedules whose request references `record`, a tool or a toolset."""

    def is_match(reference: Reference) -> bool:
        if reference.type == "toolset":
            return record.model is Toolset and reference.name in (record.name, record.id)
        by_id = f"{record.model.tool_prefix}__{record.id}"
        return reference.name == by_id or bool(record.spec.provides_tool(reference.name))

    if not record.model.tool_prefix and record.model is not Toolset:
        return []
    schedules = await find_schedules_by_request(
        context, record, lambda request: any(map(is_match, list_references(request)))
    )
    return [f"{SCHEDULES}/{schedule['name']}" for schedule in schedules]


async def find_schedules_by_request(
    context: CollectionContext, record: Record[Any], is_match: Callable[[dict[str, Any]], bool]
) -> list[ScheduleProjection]:
    """Return the schedules whose request contains `record`'s name or id and passes `is_match`."""
    pattern = {"$regex": f"{re.escape(record.name)}|{record.id}"}
    query: Document = {"$or": [{"text": pattern}, {"summary": pattern}]}
    if record.org != DEPLOYMENT:
        query["org"] = record.org
    else:
        # A deleted organisation's schedules remain until the scheduler removes them.
        organizations = context.registry.list_records(Organization, DEPLOYMENT)
        query["org"] = {"$in": [organization.name for organization in organizations]}
    schedules = await _find_unfinished_schedules(context, query)
    return [schedule for schedule in schedules if is_match(_parse_fields(schedule)["request"])]


async def find_owned_schedules(context: CollectionContext, user: Record[UserAccount]) -> list[str]:
    query = {"org": user.org, "owner.user": user.name}
    schedules = await _find_unfinished_schedules(context, query)
    return [f"{SCHEDULES}/{schedule['name']}" for schedule in schedules]


async def _find_unfinished_schedules(
    context: CollectionContext, query: Document
) -> list[ScheduleProjection]:
    """Return the schedules matching `query`, even if paused, but not finished one-time ones."""
    collection = context.store.collection(SCHEDULES, ScheduleProjection)
    return [
        schedule
        async for schedule in iterate_documents(
            collection.find(query, ["org", "name", "text", "summary", "next_run_at"])
        )
        if schedule["next_run_at"] or not _parse_fields(schedule)["enabled"]
    ]


def _parse_fields(schedule: ScheduleProjection) -> Any:
    text = schedule["text"]
    return from_json(text if isinstance(text, str) else schedule["summary"])
