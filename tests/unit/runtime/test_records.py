import asyncio

import pytest

from sidelane_core.errors import ServiceError
from sidelane_runtime.records import Record, Registry, retry_on_conflict
from sidelane_runtime.records.documents import RecordDocument
from sidelane_runtime.records.snapshot import RegistrySnapshot
from sidelane_validation.identity import Key, Organization


class InMemoryRegistry(RegistrySnapshot):
    def __init__(self):
        Registry.__init__(self, storage=None)
        self._models[Key.collection] = Key
        self.sync_count = 0

    async def sync(self):
        self.sync_count += 1


def make_operation(*error_codes):
    remaining_codes = list(error_codes)

    async def run_operation():
        if remaining_codes:
            raise ServiceError(remaining_codes.pop(0), "The write failed.")
        return "written"

    return run_operation


@pytest.mark.parametrize(
    ("error_codes", "options"),
    [([], {}), (["stale", "conflict"] * 2, {}), (["stale"] * 20, {"max_attempts": None})],
)
def test_retry_synchronizes_after_each_conflict(error_codes, options):
    registry = InMemoryRegistry()
    result = asyncio.run(retry_on_conflict(registry, make_operation(*error_codes), **options))
    assert (result, registry.sync_count) == ("written", len(error_codes))


@pytest.mark.parametrize(
    ("error_codes", "options"),
    [
        (["not_found"], {}),
        (["stale", "conflict"], {"error_codes": ("stale",)}),
        (["stale"] * 4 + ["conflict"], {}),
    ],
)
def test_retry_raises_other_errors_and_the_last_conflict(error_codes, options):
    registry = InMemoryRegistry()
    with pytest.raises(ServiceError) as raised:
        asyncio.run(retry_on_conflict(registry, make_operation(*error_codes), **options))
    assert (raised.value.code, registry.sync_count) == (error_codes[-1], len(error_codes) - 1)


def test_snapshot_and_source_are_isolated():
    source = InMemoryRegistry()
    first, second, third = (Record.from_spec("acme", Key(name=name)) for name in ("a", "b", "c"))
    asyncio.run(source.write_records([first]))
    snapshot = RegistrySnapshot(source)
    asyncio.run(snapshot.write_records([second], delete=[first]))
    asyncio.run(source.write_records([third]))
    assert source.list_org_records("acme") == [first, third]
    assert snapshot.list_org_records("acme") == [second]


def test_snapshot_rejects_a_collection_that_its_source_does_not_watch():
    with pytest.raises(ValueError, match="organizations"):
        asyncio.run(RegistrySnapshot(InMemoryRegistry()).watch_collections(Organization))


def test_record_document_has_every_declared_field():
    document = Record.from_spec("acme", Key(name="a")).to_document(revision=3)
    assert document.keys() == RecordDocument.__annotations__.keys()
    assert Record.from_document(Key, document).to_document(revision=3) == document
