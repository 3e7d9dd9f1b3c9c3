"""Failures of an accepted call that a shared stack cannot produce."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from pymongo.errors import AutoReconnect

from sidelane_core.errors import ServiceError
from sidelane_egress import EgressError
from sidelane_mcp_proxy.client import tasks
from sidelane_mcp_proxy.client.messages import Endpoint, McpResponse, UpstreamError


@pytest.mark.parametrize(
    "error",
    [
        EgressError("overloaded", "No connection is free.", sent=False),
        ServiceError("overloaded", "No worker is free."),
        AutoReconnect(),
    ],
)
async def test_retryable_error_of_tasks_result_is_outcome_unknown(error):
    completed = McpResponse(200, {"result": {"status": "completed"}})
    client = SimpleNamespace(
        send_request=AsyncMock(side_effect=[completed, error]),
        acquire_session=lambda *_: nullcontext(),
    )
    with pytest.raises(UpstreamError) as raised:
        await tasks.resolve_task(client, Endpoint("", [], 1), "owner", {"task": {"taskId": "t-1"}})
    assert raised.value.code == "outcome_unknown"
