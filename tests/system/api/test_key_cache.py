"""Keys are loaded on demand, into a bounded cache."""

import asyncio
import secrets
from collections import Counter

import pytest
from pymongo.errors import NetworkTimeout

from sidelane_core.errors import ServiceError
from sidelane_runtime.bus import Bus
from sidelane_runtime.mongo.database import Store
from sidelane_runtime.records import Record, live_registry
from sidelane_runtime.settings import Settings
from sidelane_runtime.tasks import BackgroundTasks
from sidelane_validation.identity import Key


@pytest.fixture
async def registries(servers):
    """Two replicas' registries, on a database of their own."""
    mongo_url = servers.database_url(f"keys_{secrets.token_hex(6)}")
    settings, tasks = Settings(nats_url=servers.nats_url, mongo_url=mongo_url), BackgroundTasks()
    async with Bus.connect(settings, "test") as bus, Store.connect(settings) as store:
        # Other stacks share the NATS server, and must not receive these revisions.
        bus.publish_broadcast = bus.subscribe_broadcast = lambda *_: asyncio.sleep(0)
        replicas = [live_registry.LiveRegistry(store, bus, tasks) for _ in range(2)]
        for replica in replicas:
            await replica.watch_collections(Key)
        yield replicas
        await tasks.close()


def build_key_record(name):
    return Record.from_spec("acme", Key(name=name)).copy_with(lookup=f"hash-{name}")


@pytest.mark.parametrize("record_count", [1, 2])
async def test_stored_write_succeeds_although_reads_fail(registries, monkeypatch, record_count):
    writer, _ = registries
    read_revision, errors = writer.storage.read_revision, [NetworkTimeout()] * 3

    async def fail_or_read_revision():
        if errors:
            raise errors.pop()
        return await read_revision()

    monkeypatch.setattr(writer.storage, "read_revision", fail_or_read_revision)
    await writer.write_records([build_key_record(str(index)) for index in range(record_count)])
    assert not errors
    assert (await writer.find_by_secondary_key("hash-0")).name == "0"


async def test_cache_is_bounded_and_reloads_evicted_keys(registries, monkeypatch):
    monkeypatch.setattr(live_registry, "_MAX_UNMIRRORED_RECORDS", 3)
    writer, reader = registries
    await writer.write_records([build_key_record(str(index)) for index in range(8)])
    await reader.sync()
    assert reader.list_records(Key) == []
    notified_names = []
    reader.add_change_listener(lambda record: notified_names.append(record.name))

    for index in [*range(8), 0]:
        assert (await reader.find_by_secondary_key(f"hash-{index}")).name == str(index)

    assert sorted(record.name for record in reader.list_records(Key)) == ["0", "6", "7"]
    # Only the loads are reported: an eviction is not a change.
    assert notified_names == list("012345670")
    assert await reader.find_record(Key, "another", "1") is None
    assert await reader.find_by_secondary_key("unknown") is None


async def test_key_revoked_during_its_first_load_does_not_stay_cached(registries):
    writer, reader = registries
    record = build_key_record("revoked")
    await writer.write_records([record])
    read_matching = reader.storage.read_matching

    async def read_then_revoke(queries):
        documents = await read_matching(queries)
        reader.storage.read_matching = read_matching
        await writer.write_records(delete=[record])
        return documents

    reader.storage.read_matching = read_then_revoke
    assert await reader.find_by_secondary_key(record.lookup)
    await reader.sync()
    assert await reader.find_by_secondary_key(record.lookup) is None


async def test_conflict_in_a_batch_of_insertions_fails_only_the_duplicate(registries):
    writer, reader = registries
    names = [*map(str, range(20)), "3", "17"]

    outcomes = await asyncio.gather(
        *(writer.write_records([build_key_record(name)]) for name in names), return_exceptions=True
    )

    codes = Counter(error.code if isinstance(error, ServiceError) else error for error in outcomes)
    assert codes == {None: 20, "conflict": 2}
    assert len(await reader.storage.read_page(Key, "acme", "", 100)) == 20


def test_listing_includes_keys_that_were_never_used(api):
    expected = ["first", *(api.post("/keys", json={}).json()["name"] for _ in range(4))]
    first_page = api.get("/keys", params={"limit": 3}).json()
    last_page = api.get("/keys", params={"cursor": first_page["next_cursor"]}).json()
    assert [key["name"] for key in first_page["data"] + last_page["data"]] == expected
    assert last_page["next_cursor"] is None
