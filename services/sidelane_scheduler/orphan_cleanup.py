"""Removes the schedules, runs, approvals and untrusted marks of organisations that were deleted."""

from functools import partial

from sidelane_runs import RunClient
from sidelane_runtime.records.sweep import start_sweep
from sidelane_scheduler.schedules.repository import ScheduleRepository
from sidelane_tools.policies.untrusted_marks import UntrustedMarks
from sidelane_validation.identity import DEPLOYMENT, Organization

_SWEEP_SECONDS = 60


async def start_orphan_cleanup(runs: RunClient) -> None:
    registry, tasks = runs.runtime.registry, runs.runtime.tasks
    await registry.watch_collections(Organization)
    start_sweep(registry, tasks, [Organization], _SWEEP_SECONDS, partial(_delete_orphans, runs))


async def _delete_orphans(runs: RunClient) -> None:
    schedules = ScheduleRepository(runs).schedules
    marks = UntrustedMarks(runs.runtime.store)
    approvals, continuations = runs.tools.approvals.repository, runs.tools.continuations
    for org in {
        *await schedules.distinct("org"),
        *await runs.list_organization_ids(),
        *await marks.list_organizations(),
        *await approvals.list_organization_ids(),
        *await continuations.list_organization_ids(),
    }:
        if await runs.runtime.registry.find_record(Organization, DEPLOYMENT, org):
            continue
        await schedules.delete_many({"org": org})
        await runs.delete_organization_runs(org)
        await marks.delete_organization_marks(org)
        await approvals.delete_organization_approvals(org)
        await continuations.delete_organization_continuations(org)
