"""A run that is retried waits for the error's `retry_after`."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from sidelane_core.errors import ServiceError
from sidelane_runs import worker


@pytest.mark.parametrize(("retry_after", "expected"), [(None, 0.25), (45, 45), (10**6, 3600)])
async def test_lease_is_released_for_the_longer_delay(retry_after, expected):
    error = ServiceError("overloaded", "Busy.", retry_after=retry_after)
    context = AsyncMock(attempt=1, run=SimpleNamespace(id="run_1", org="acme", traceparent=None))
    run_worker = Mock(_leased_runs={"run_1": Mock()}, _handler=AsyncMock(side_effect=error))
    run_worker._runs.settings.run_attempts = 5
    await worker._Worker._execute_run(run_worker, context)
    context.release_lease.assert_awaited_once_with(expected)
