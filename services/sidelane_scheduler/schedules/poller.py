"""The polling loop that triggers due schedules.

A replica claims due schedules by postponing `wake_at`, submits their runs, and advances them to the
next due time. If it crashes in between, another claims them at `wake_at` and finds the same runs.
"""

import asyncio
import logging
import secrets
from contextlib import suppress
from datetime import timedelta

from pymongo import UpdateOne
from pymongo.errors import PyMongoError

from sidelane_contracts.base import Empty
from sidelane_contracts.schedules import SCHEDULE_DUE_SOON
from sidelane_core.errors import ServiceError
from sidelane_runtime.mongo.database import get_utc_now
from sidelane_scheduler.schedules.documents import ScheduleChanges, ScheduleDocument
from sidelane_scheduler.schedules.recurrence import get_next_due_time
from sidelane_scheduler.schedules.registry import REQUEST_KINDS
from sidelane_scheduler.schedules.repository import ScheduleRepository
from sidelane_scheduler.schedules.trigger import trigger_schedule
from sidelane_scheduler.schedules.variables import NO_SECRETS

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_CLAIM_DURATION = timedelta(seconds=5)
_BATCH_SIZE = 100


class SchedulePoller:
    def __init__(self, repository: ScheduleRepository) -> None:
        self._repository = repository
        self._wake_event = asyncio.Event()
        self._stopping = False

    async def start(self) -> None:
        runtime = self._repository.runs.runtime
        await runtime.bus.subscribe_broadcast(SCHEDULE_DUE_SOON, self._on_due_soon)
        poll_task = runtime.tasks.spawn(self._poll_until_stopped())

        async def stop_polling() -> None:
            self._stopping = True
            self._wake_event.set()
            await poll_task

        runtime.before_stop.append(stop_polling)

    async def _on_due_soon(self, _: Empty) -> None:
        self._wake_event.set()

    async def _poll_until_stopped(self) -> None:
        while not self._stopping:
            self._wake_event.clear()
            delay_seconds = _POLL_SECONDS
            try:
                delay_seconds = await self._poll_schedules()
            except PyMongoError:
                log.debug("schedules cannot be read", exc_info=True)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake_event.wait(), delay_seconds)

    async def _poll_schedules(self) -> float:
        """Trigger the due schedules, and return the seconds until the next poll."""
        schedules, horizon = (
            self._repository.schedules,
            get_utc_now() + timedelta(seconds=_POLL_SECONDS),
        )
        upcoming = await schedules.find(
            {"wake_at": {"$lte": horizon}}, ["wake_at"], sort=[("wake_at", 1)], limit=_BATCH_SIZE
        ).to_list(None)
        polled_at, token = get_utc_now(), secrets.token_hex(8)
        wake_times = {
            document["_id"]: wake_at for document in upcoming if (wake_at := document["wake_at"])
        }
        due_ids = [
            schedule_id for schedule_id, wake_at in wake_times.items() if wake_at <= polled_at
        ]
        if not due_ids:
            return (
                (min(wake_times.values()) - polled_at).total_seconds()
                if upcoming
                else _POLL_SECONDS
            )
        due_query = {"_id": {"$in": due_ids}}
        claim = {"$set": ScheduleChanges(wake_at=polled_at + _CLAIM_DURATION, taken=token)}
        await schedules.update_many({**due_query, "wake_at": {"$lte": polled_at}}, claim)
        claimed = await schedules.find({**due_query, "taken": token}).to_list(None)
        if updates := list(
            filter(None, await asyncio.gather(*map(self._trigger_schedule, claimed)))
        ):
            await schedules.bulk_write(updates, ordered=False)
        return 0

    async def _trigger_schedule(self, document: ScheduleDocument) -> UpdateOne | None:
        """Submit the run of `document`. Return the update that advances it, or None to retry."""
        due_at = document["next_run_at"]
        try:
            if due_at is None or due_at > get_utc_now():
                # The schedule was edited after it was claimed.
                return None
            run = await trigger_schedule(self._repository, document, due_at)
            spec = await self._repository.load_spec(document)
            # Computed from the current time, so that all runs missed during downtime become one.
            next_run_at = get_next_due_time(spec, get_utc_now(), due_at)
        except Exception as error:
            error_code = error.code if isinstance(error, ServiceError) else None
            log.warning(
                "schedule %s will be retried: %s",
                document["_id"],
                error_code,
                exc_info=not error_code,
            )
            return None
        changes: ScheduleChanges = {"next_run_at": next_run_at, "wake_at": next_run_at}
        if next_run_at is None and not REQUEST_KINDS[document["kind"]].retains_secrets:
            changes |= NO_SECRETS
        return UpdateOne(
            {"_id": document["_id"], "version": document["version"], "next_run_at": due_at},
            {"$set": changes | {"last_due": due_at, "last_run_id": run.id}},
        )
