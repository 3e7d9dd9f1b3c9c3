"""Starts the scheduler's features, and applies the retention period of ended runs."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from sidelane_runs import RunClient
from sidelane_runtime.lifecycle import Runtime
from sidelane_scheduler import background_calls, evaluations, orphan_cleanup, workflows
from sidelane_scheduler.schedules import handlers as schedules
from sidelane_tools.pipeline import ToolPipeline
from sidelane_validation.toolset import Toolset

# Each starts one feature, in this order.
FEATURES: Sequence[Callable[[RunClient], Awaitable[None]]] = (
    evaluations.start_evaluations,
    orphan_cleanup.start_orphan_cleanup,
    schedules.start_schedules,
    background_calls.start_background_calls,
    workflows.start_workflows,
)


@asynccontextmanager
async def serve(runtime: Runtime) -> AsyncIterator[None]:
    runs = await RunClient.start(runtime, await ToolPipeline.start(runtime))
    await runtime.registry.watch_collections(Toolset)
    await runs.apply_retention()
    runs.value_store.start_migrations(runtime)
    for start_feature in FEATURES:
        await start_feature(runs)
    yield
