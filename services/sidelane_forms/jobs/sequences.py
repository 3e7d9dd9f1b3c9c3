"""The integer ids of jobs, stored jobs and schedules."""

from contextlib import suppress

from pymongo.errors import DuplicateKeyError

from sidelane_forms.jobs.documents import CounterDocument, ScheduleNumberDocument
from sidelane_runtime.mongo.database import Store, ensure_index

SCHEDULE_NUMBERS = "schedule_numbers"


async def allocate_number(store: Store, sequence_name: str) -> int:
    counter = await store.collection("form_counters", CounterDocument).find_one_and_update(
        {"_id": sequence_name},
        {"$inc": {"last": 1}, "$setOnInsert": {"format": 1}},
        upsert=True,
        return_document=True,
    )
    return int(counter["last"])


async def create_indexes(store: Store) -> None:
    await ensure_index(store.collection(SCHEDULE_NUMBERS), "schedule", unique=True)


async def ensure_schedule_number(store: Store, schedule_id: str) -> int:
    """Return the number of `schedule_id`. One created through `/schedules` gets it on first use."""
    numbers = store.collection(SCHEDULE_NUMBERS, ScheduleNumberDocument)
    while not (document := await numbers.find_one({"schedule": schedule_id})):
        with suppress(DuplicateKeyError):
            number = await allocate_number(store, SCHEDULE_NUMBERS)
            await numbers.insert_one({"_id": number, "format": 1, "schedule": schedule_id})
    return int(document["_id"])
