"""A stream that follows tasks reads them only after a broadcast."""

import asyncio
from types import SimpleNamespace

from sidelane_contracts.runs import RunId
from sidelane_gateway.mcp.subscriptions import task_notifications
from sidelane_runs.waiters import RunWaiters


class FakeRunClient:
    def __init__(self):
        self.waiters, self.query_count = RunWaiters(self), 0
        self.set_status("running")

    def set_status(self, status, input_requests=b"{}"):
        fields = {"input_requests": input_requests}
        self.run = SimpleNamespace(
            status=status, is_open=status != "completed", public_fields=fields
        )

    async def get_states(self, run_ids):
        self.query_count += 1
        return dict.fromkeys(run_ids, self.run)

    async def get_run(self, org, run_id):
        return self.run


async def test_each_change_is_reported_and_an_idle_task_is_not_read(monkeypatch):
    async def get_run_client(gateway):
        return runs

    runs, statuses = FakeRunClient(), asyncio.Queue()
    monkeypatch.setattr(task_notifications, "get_run_client", get_run_client)
    monkeypatch.setattr(task_notifications, "RECONCILE_INTERVAL_SECONDS", 0.01)
    stream = SimpleNamespace(
        context=SimpleNamespace(gateway=None),
        toolset=SimpleNamespace(org="acme"),
        add_event=lambda *_: statuses.put_nowait(runs.run.status),
    )
    async with asyncio.timeout(5):
        reporter = asyncio.create_task(task_notifications._report_changes(stream, ["run_1"]))
        assert await statuses.get() == "running"
        await asyncio.sleep(0.05)
        assert runs.query_count == 1

        runs.set_status("input_required", b'{"1.a": {}}')
        await runs.waiters.notify_suspension(RunId(id="run_1"))
        assert await statuses.get() == "input_required"

        # The broadcasts of the resumption and of the end are lost.
        runs.set_status("running")
        assert await statuses.get() == "running"
        runs.set_status("completed")
        await runs.waiters.reconcile_states()
        assert await statuses.get() == "completed"
        await reporter
