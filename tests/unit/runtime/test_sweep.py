"""When `start_sweep` runs its sweep."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from pymongo.errors import AutoReconnect

from sidelane_runtime.records.sweep import start_sweep
from sidelane_validation.identity import Key, Organization


async def test_sweep_runs_after_a_failure_or_a_change_and_otherwise_waits():
    registry, tasks, sweep = Mock(), Mock(), AsyncMock(side_effect=[AutoReconnect(), None, None])
    start_sweep(registry, tasks, [Organization], 3600, sweep)
    notify_change = registry.add_change_listener.call_args.args[0]
    sweep_if_due = tasks.spawn_periodic.call_args.args[1]

    with pytest.raises(AutoReconnect):
        await sweep_if_due()
    await sweep_if_due()
    assert sweep.await_count == 2

    notify_change(SimpleNamespace(model=Key))
    await sweep_if_due()
    assert sweep.await_count == 2

    notify_change(SimpleNamespace(model=Organization))
    await sweep_if_due()
    assert sweep.await_count == 3
