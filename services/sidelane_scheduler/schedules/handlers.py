"""Registers the request handlers for schedules, and starts the poller."""

from pydantic_core import to_json

from sidelane_contracts import schedules as contract
from sidelane_contracts.base import Empty, RawJson
from sidelane_runs import RunClient, RunContext, RunFailedError, start_worker
from sidelane_scheduler.schedules.apply import ScheduleApplier
from sidelane_scheduler.schedules.commands import ScheduleEditor
from sidelane_scheduler.schedules.poller import SchedulePoller
from sidelane_scheduler.schedules.repository import ScheduleRepository
from sidelane_scheduler.schedules.trigger import trigger_manually


async def start_schedules(runs: RunClient) -> None:
    repository, runtime = ScheduleRepository(runs), runs.runtime
    editor = ScheduleEditor(repository)
    applier = ScheduleApplier(repository, editor)

    async def create_schedule(request: contract.NewSchedule) -> RawJson:
        return RawJson(
            data=to_json(await repository.build_view(await editor.create_schedule(request)))
        )

    async def get_schedule(request: contract.ScheduleRef) -> RawJson:
        # Sync first, so that a variable that was just declared secret is not returned.
        await runtime.registry.sync()
        return RawJson(
            data=to_json(await repository.build_view(await repository.find_schedule(request)))
        )

    async def list_schedules(request: contract.ScheduleQuery) -> RawJson:
        await runtime.registry.sync()
        return RawJson(data=to_json(await repository.list_schedules(request)))

    async def update_schedule(request: contract.ScheduleEdit) -> RawJson:
        await runtime.registry.sync()
        return RawJson(
            data=to_json(await repository.build_view(await editor.update_schedule(request)))
        )

    async def delete_schedule(request: contract.ScheduleRef) -> Empty:
        await editor.delete_schedule(request)
        return Empty()

    async def run_schedule(request: contract.TriggerScheduleRequest) -> RawJson:
        return RawJson(data=(await trigger_manually(repository, request)).serialize_view())

    async def export_schedules(requester: contract.ScheduleRequester) -> RawJson:
        await runtime.registry.sync()
        return RawJson(data=to_json(await applier.export_schedules(requester.org)))

    await repository.create_indexes()
    repository.start_migration()
    await runtime.bus.register_handler(contract.APPLY_SCHEDULE, applier.apply_schedule)
    await runtime.bus.register_handler(contract.EXPORT_SCHEDULES, export_schedules)
    await runtime.bus.register_handler(contract.CREATE_SCHEDULE, create_schedule)
    await runtime.bus.register_handler(contract.READ_SCHEDULE, get_schedule)
    await runtime.bus.register_handler(contract.LIST_SCHEDULES, list_schedules)
    await runtime.bus.register_handler(contract.UPDATE_SCHEDULE, update_schedule)
    await runtime.bus.register_handler(contract.DELETE_SCHEDULE, delete_schedule)
    await runtime.bus.register_handler(contract.RUN_SCHEDULE, run_schedule)
    await start_worker(runs, contract.NOT_STARTED, _fail_run, resumes=True)
    await SchedulePoller(repository).start()


async def _fail_run(context: RunContext[contract.NotStarted]) -> None:
    raise RunFailedError(context.input.code, context.input.message)
