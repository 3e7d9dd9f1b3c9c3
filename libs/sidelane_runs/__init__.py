"""Durable runs: accepted once stored, claimed with a lease, cancellable, retained after they end.

To add a kind, declare its name and input type in a module of `sidelane_contracts`:

    REPORT = RunKind("report", ReportInput)

Any service can then submit a run. Pass values in `variables` or `secrets`, never in the input:
both are encrypted, and deleted with the input when the run ends.

    runs = await RunClient.start(runtime, tools)
    run = await runs.submit_run(caller, REPORT, ReportInput(...), variables, target="weekly")
    run = await runs.wait_for_run(run, timeout_seconds=30)

One service executes the kind. In the scheduler, add its start function to `FEATURES`.

    async def write_report(context: RunContext[ReportInput]) -> object:
        caller = await context.get_caller()  # the key's current permissions
        if "rows" not in context.progress:
            result = await tools.invoke_tool(caller, "api__rows", {}, context.variables)
            await context.save_progress({"rows": result.value()}, {"stage": "fetched"})
        return context.progress["rows"]

    await start_worker(runs, REPORT, write_report, resumes=True)

The handler's return value is the run's `result`; `bytes` are treated as encoded JSON. Raising
`RunFailedError` or `ServiceError` fails the run. The handler's task is cancelled when the run is
cancelled (`context.cancelled`), when the lease is lost, and when the service stops first.

By default a handler is called at most once, and a run whose worker crashed fails as `abandoned`.
With `resumes=True` it is called again with its saved progress, after a crash or a `ServiceError`
for which `is_transient` is true. Such a handler saves a checkpoint before each non-idempotent
operation; `sidelane_runs.tool_calls.invoke_at_most_once` does so for a tool call.

To wait for a person without occupying a worker, a handler of either type saves its progress and
raises `RunSuspendedError`. It is called again when the run is resumed.
"""

from sidelane_runs.models import RunFailedError, RunOwner, RunRecord
from sidelane_runs.run_client import RunClient
from sidelane_runs.run_context import RunContext, is_transient
from sidelane_runs.suspension import RunSuspendedError
from sidelane_runs.worker import start_worker

__all__ = [
    "RunClient",
    "RunContext",
    "RunFailedError",
    "RunOwner",
    "RunRecord",
    "RunSuspendedError",
    "is_transient",
    "start_worker",
]
