"""Runs one `/apply` request: validates all of it, then stores and deletes."""

import asyncio
from collections.abc import Sequence
from typing import Any

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.declarations.apply.collection_index import CollectionIndex
from sidelane_gateway.declarations.apply.export import export_fields
from sidelane_gateway.declarations.apply.mcp_tool_lists import refresh_and_sync_tools
from sidelane_gateway.declarations.apply.models import ApplyRequest, Change
from sidelane_gateway.declarations.apply.plan import ApplyPlan, PlanStep
from sidelane_gateway.declarations.apply.prune import (
    DEFERRED_MODELS,
    check_deletions,
    find_obsolete_records,
)
from sidelane_gateway.declarations.apply.schedules import SchedulePlan
from sidelane_gateway.declarations.apply.sets import ManagedRecord
from sidelane_runtime.records import Record
from sidelane_validation.mcp.server import McpServer


async def apply_request(
    context: CollectionContext, collections: CollectionIndex, caller: Caller, request: ApplyRequest
) -> list[Change]:
    """Return one change for each declaration, in order, and then one for each deletion."""
    if (request.prune or request.take_over) and not request.set:
        raise make_validation_error("set", "set is required with prune and take_over.")
    await context.registry.sync()
    snapshot = await context.create_snapshot()
    obsolete = find_obsolete_records(snapshot, collections, caller, request)
    deletions = {member: await _describe_deletion(snapshot, member) for member in obsolete}
    await snapshot.registry.write_records(delete=[member.record for member in obsolete])

    plan = ApplyPlan(snapshot, collections, caller, request)
    steps = await plan.build_steps()
    changed_records: list[Record[Any]] = [s.record for s in steps.values() if s.has_changes]
    schedules = SchedulePlan(context, caller, request)
    await schedules.validate_schedules(snapshot, changed_records)
    await check_deletions(snapshot, obsolete, changed_records, schedules)
    if not request.dry_run:
        await plan.compare_secrets()
    changes = {
        index: await _describe_change(snapshot, request.declarations[index].collection, step)
        for index, step in steps.items()
    }

    if not request.dry_run:
        await _store_records(context, caller, list(steps.values()), obsolete)
        await schedules.store_schedules()
    schedule_deletions = await schedules.prune_schedules()
    if not request.dry_run:
        await _delete_deferred_records(context, caller, deletions)
    changes |= schedules.changes
    return [*(changes[i] for i in sorted(changes)), *deletions.values(), *schedule_deletions]


async def _store_records(
    context: CollectionContext,
    caller: Caller,
    steps: Sequence[PlanStep],
    obsolete: Sequence[ManagedRecord],
) -> None:
    changed = [step for step in steps if step.has_changes]
    deleted = [member for member in obsolete if member.record.model not in DEFERRED_MODELS]
    if not changed and not deleted:
        return
    collection = changed[0].collection if changed else deleted[0].collection
    await collection.save_records(
        context, caller, [step.record for step in changed], [member.record for member in deleted]
    )
    for step in changed:
        await step.collection.after_save(context, step.record, step.previous)
    servers = [s.record for s in changed if s.record.model is McpServer and not s.warnings]
    await asyncio.gather(*(refresh_and_sync_tools(context, server) for server in servers))


async def _delete_deferred_records(
    context: CollectionContext, caller: Caller, deletions: dict[ManagedRecord, Change]
) -> None:
    for member, change in deletions.items():
        record = member.record
        if record.model in DEFERRED_MODELS:
            try:
                await member.collection.delete_record(
                    context, caller, record.id, str(record.version)
                )
            except ServiceError as error:
                change.mark_failed(error)


async def _describe_deletion(context: CollectionContext, member: ManagedRecord) -> Change:
    before, _ = await export_fields(context, member.collection, member.record)
    await asyncio.sleep(0)
    return Change(collection=member.path, name=member.name, action="deleted", before=before)


async def _describe_change(context: CollectionContext, collection: str, step: PlanStep) -> Change:
    record, previous = step.record, step.previous
    change = Change(collection=collection, name=record.spec.name, action="unchanged")
    change.id, change.version = record.id, record.version
    if step.has_changes:
        change.action = "updated" if previous else "created"
        change.after, _ = await export_fields(context, step.collection, record)
        if previous:
            change.before, _ = await export_fields(context, step.collection, previous)
            change.adopted = previous.managed_by != record.managed_by
        change.secrets_set = step.secrets_set
    change.warnings = step.warnings + step.collection.find_warnings(context, record)
    await asyncio.sleep(0)
    return change
