"""The audit consumer's pause between transactions."""

import asyncio
from time import monotonic
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from sidelane_audit import consumer

STORE_SECONDS = 0.1


async def test_reader_cannot_make_a_replica_run_transactions_back_to_back(monkeypatch):
    monkeypatch.setattr(consumer, "register_gauge", Mock())
    commit_times = []

    async def store_batches(_):
        await asyncio.sleep(STORE_SECONDS)
        audit_consumer.request_fetch()
        commit_times.append(monotonic())

    runtime = SimpleNamespace(
        bus=Mock(jetstream=AsyncMock()), tasks=SimpleNamespace(spawn=asyncio.create_task)
    )
    audit_consumer = consumer.AuditConsumer(runtime, store_batches)
    await audit_consumer._handle_batches([b"[]"], SimpleNamespace(raw_message=[]))

    # Another replica's transaction takes as long, and must fit between two commits.
    assert monotonic() - commit_times[0] >= 0.9 * STORE_SECONDS
