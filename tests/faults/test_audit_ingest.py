"""Audit ingestion when MongoDB is slow, JetStream is corrupted or an event is invalid."""

import asyncio
import json
import shutil

import nats
import pytest

from sidelane_audit.usage import count_usage
from sidelane_contracts.audit import AUDIT_BATCH_SUBJECT, AUDIT_STREAM
from sidelane_contracts.events import TYPE_PREFIX
from tests.harness import wait_until_async
from tests.harness.api import call_tool_ok, create_connector, post_call

pytestmark = pytest.mark.timing


@pytest.fixture(scope="module")
def stack(start_module_stack):
    return start_module_stack(["gateway", "dispatch", "vault", "audit", "audit"])


def get_call_count(api):
    response = api.get("/usage")
    assert response.status_code == 200
    return response.json()["totals"]["calls"]


async def test_slow_audit_insert_causes_no_redelivery(stack, api, upstream):
    create_connector(api, upstream.url)
    call_tool_ok(api)
    await wait_until_async(lambda: get_call_count(api) == 1)
    bus = await nats.connect(stack.nats_url)

    async def get_consumer_info():
        return await bus.jsm().consumer_info(AUDIT_STREAM, "audit")

    # Another client's open transaction locks the document that the next call must update.
    with stack.db.client.start_session() as session, session.start_transaction():
        stack.db.usage.update_many({}, {"$set": {"held": True}}, session=session)
        call_tool_ok(api)
        await asyncio.sleep((await get_consumer_info()).config.ack_wait + 2)
        delivered = (await get_consumer_info()).delivered
    await bus.close()
    assert delivered.consumer_seq == delivered.stream_seq
    await wait_until_async(lambda: get_call_count(api) == 2)


def test_transaction_updates_the_counters_before_it_inserts(stack, api, upstream, wait_until):
    create_connector(api, upstream.url)
    call_tool_ok(api)
    wait_until(lambda: get_call_count(api) == 1)

    oplog = stack.db.client.local["oplog.rs"]
    usage, audit = (f"{stack.db.name}.{collection}" for collection in ("usage", "audit"))
    transaction = oplog.find_one({"o.applyOps.ns": usage}, sort=[("$natural", -1)])
    namespaces = [operation["ns"] for operation in transaction["o"]["applyOps"]]
    assert list(dict.fromkeys(namespaces)) == [usage, audit]


def test_ingestion_continues_when_the_consumer_is_ahead_of_the_stream(
    stack, api, upstream, wait_until
):
    create_connector(api, upstream.url)
    for count in range(1, 11):
        call_tool_ok(api)
        wait_until(lambda count=count: get_call_count(api) == count)

    # The stream sequence restarts at 1, while the consumer retains its old position.
    stack.stop("nats")
    (messages,) = stack.nats_store.glob(f"**/{AUDIT_STREAM}/msgs")
    shutil.rmtree(messages)
    stack.start("nats")

    wait_until(lambda: post_call(api).status_code == 200)
    audit_path = "/audit?type=tool.called&outcome=ok"
    wait_until(lambda: len(api.get(audit_path).json().get("data", ())) == len(upstream.requests))


async def test_batch_skipped_by_the_consumer_is_still_stored(stack, api, upstream):
    create_connector(api, upstream.url)
    stack.stop("audit")
    bus = await nats.connect(stack.nats_url)
    subscription = await bus.jetstream().pull_subscribe_bind("audit", AUDIT_STREAM)
    call_tool_ok(api)
    # As after a leader change: NATS considers the batch acknowledged, but no replica saw it.
    skipped_batch = b""
    while b"tool.called" not in skipped_batch:
        (message,) = await subscription.fetch(timeout=10)
        await message.ack_sync()
        skipped_batch = message.data
    stack.start("audit")
    await wait_until_async(lambda: get_call_count(api) == 1, timeout=30)

    async def is_empty():
        return not (await bus.jsm().stream_info(AUDIT_STREAM)).state.messages

    await wait_until_async(is_empty)
    assert "reading them directly" in stack.read_log("audit")
    await bus.close()


def test_out_of_range_token_counts_are_clamped():
    data = {"key": "k", "model": "m", "input_tokens": 2**64, "output_tokens": -(2**64)}
    event = {"org": "o", "time": "2027-01-02T03", "type": f"{TYPE_PREFIX}model.called"}
    (counts,) = count_usage([event | {"data": data}]).values()
    assert counts == {"model_calls": 1, "input_tokens": 2**31, "output_tokens": 0}


async def test_many_single_event_batches_are_stored_once_and_deleted(stack, api, upstream):
    create_connector(api, upstream.url)
    client = await nats.connect(stack.nats_url)
    jetstream = client.jetstream()
    subscription = await client.subscribe(f"sidelane.events.{api.organization['name']}.tool.called")
    await client.flush()
    call_tool_ok(api)
    event = json.loads((await subscription.next_msg(timeout=10)).data)
    batch_count = 1000
    # Every batch is published twice, as after a lost acknowledgement.
    for index in [*range(batch_count)] * 2:
        batch = json.dumps([event | {"id": f"{event['id']}x{index}-0"}]).encode()
        await jetstream.publish(AUDIT_BATCH_SUBJECT, batch)

    async def is_stream_empty():
        return not (await jetstream.stream_info(AUDIT_STREAM)).state.messages

    await wait_until_async(is_stream_empty, timeout=60)
    await client.close()
    assert get_call_count(api) == batch_count + 1


async def test_batch_is_redelivered_after_a_failed_insert(stack, api, upstream):
    create_connector(api, upstream.url)
    stack.db.command("collMod", "audit", validator={"_id": {"$exists": False}})
    try:
        call_tool_ok(api)
        await wait_until_async(lambda: stack.read_log("audit").count("JetStream redelivers") >= 2)
        assert get_call_count(api) == 0
    finally:
        stack.db.command("collMod", "audit", validator={})
    await wait_until_async(lambda: get_call_count(api) == 1)
