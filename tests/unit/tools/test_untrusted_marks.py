import asyncio
from datetime import timedelta
from unittest.mock import Mock

from sidelane_runtime.tasks import BackgroundTasks
from sidelane_tools.policies.untrusted_marks import BatchedUntrustedMarks

TTL = timedelta(hours=1)


class FakeCollection:
    """A read sees the marks that were stored when it started, and ends when `can_read` is set."""

    def __init__(self):
        self.marked_ids, self.read_count, self.write_count = set(), 0, 0
        self.can_read = asyncio.Event()

    def find(self, query, projection, **options):
        self.read_count += 1
        documents = [{"_id": each} for each in self.marked_ids.intersection(query["_id"]["$in"])]

        async def to_list(length):
            await self.can_read.wait()
            return documents

        return Mock(to_list=to_list)

    async def bulk_write(self, writes, ordered):
        self.write_count += 1
        self.marked_ids.update(write._filter["_id"] for write in writes)


def create_marks(collection):
    return BatchedUntrustedMarks(Mock(collection=lambda *_: collection), BackgroundTasks())


async def test_concurrent_calls_share_an_operation_and_get_their_own_outcome():
    marks = create_marks(collection := FakeCollection())
    collection.can_read.set()
    await asyncio.gather(*(marks.add_marks("acme", [mark_id], TTL) for mark_id in "aab"))
    outcomes = await asyncio.gather(*map(marks.has_mark, [["a"], ["c"], ["c", "b"]]))
    assert outcomes == [True, False, True]
    assert (collection.write_count, collection.read_count) == (1, 1)


async def test_read_sees_a_mark_that_was_stored_during_an_earlier_read():
    marks = create_marks(collection := FakeCollection())
    earlier_read = asyncio.create_task(marks.has_mark(["a"]))
    while not collection.read_count:
        await asyncio.sleep(0)
    await marks.add_marks("acme", ["a"], TTL)
    later_read = asyncio.create_task(marks.has_mark(["a"]))
    await asyncio.sleep(0)
    collection.can_read.set()
    assert await asyncio.gather(earlier_read, later_read) == [False, True]
