"""Polls an AWX job until it ends, and copies its output."""

import asyncio
import re
from collections.abc import AsyncIterator
from time import monotonic

from sidelane_egress import EgressError
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.output import JobOutputWriter
from sidelane_forms.jobs.runners.awx_api import PAGE_SIZE, AwxClient, AwxUnavailableError
from sidelane_forms.js_values import JsonObject

_TERMINAL_STATUSES = ("successful", "failed", "error", "canceled")
_MAX_POLL_INTERVAL_SECONDS = 2
_OUTAGE_TIMEOUT_SECONDS = 300
_EVENTS_TIMEOUT_SECONDS = 30
_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class OutageTimeoutError(FormError):
    """Not an `AwxUnavailableError`, so that a parent workflow job's poll loop does not retry it."""


def get_job_path(job: JsonObject) -> str:
    """Return the API path of `job`. Workflow and sliced templates both launch a `workflow_job`."""
    return f"{job['type']}s/{job['id']}"


def describe_job(job: JsonObject) -> str:
    return f"AWX {job['type'].replace('_', ' ')} {job['id']}"


class JobPoller:
    def __init__(self, client: AwxClient, job: JsonObject, output: JobOutputWriter) -> None:
        """Prepare to poll `job`, which needs only `type` and `id`."""
        self._client = client
        self._job = job
        self._path = get_job_path(job)
        self._output = output
        self._last_counter = 0
        self._copied_job_ids: set[int] = set()
        self._last_response_at = monotonic()

    async def wait_until_ended(self) -> JsonObject:
        """Return the job once it has a terminal status."""
        interval, last_active_at = 0.1, monotonic()
        while True:
            try:
                job = await self._client.send_request(self._path)
                has_ended = job["status"] in _TERMINAL_STATUSES
                if not has_ended:
                    last_active_at = monotonic()
                # AWX saves events asynchronously and out of order.
                is_complete = has_ended and (
                    job.get("event_processing_finished", True)
                    or monotonic() > last_active_at + _EVENTS_TIMEOUT_SECONDS
                )
                # Other types, such as project updates, have no events without truncation.
                if self._job["type"] == "job":
                    await self._copy_events(skip_gaps=is_complete)
                elif self._job["type"] == "workflow_job":
                    await self._copy_child_jobs()
                if is_complete:
                    return job
                self._last_response_at = monotonic()
            except (EgressError, AwxUnavailableError) as error:
                if monotonic() > self._last_response_at + _OUTAGE_TIMEOUT_SECONDS:
                    name = describe_job(self._job)
                    message = f"AWX is unreachable. {name} may still run. {error.message}"
                    raise OutageTimeoutError("internal_error", message) from None
            interval = min(interval * 1.5, _MAX_POLL_INTERVAL_SECONDS)
            await asyncio.sleep(interval)

    async def _copy_events(self, *, skip_gaps: bool) -> None:
        async for event in self._iterate_new_events():
            if event["counter"] != self._last_counter + 1 and not skip_gaps:
                return
            self._last_counter = event["counter"]
            if text := _ANSI_ESCAPE.sub("", event["stdout"]):
                await self._output.write(text.replace("\r\n", "\n") + "\n")

    async def _iterate_new_events(self) -> AsyncIterator[JsonObject]:
        while True:
            # Without `no_truncate`, AWX truncates `stdout`, and a partial password is not masked.
            page = await self._client.send_request(
                f"{self._path}/job_events",
                counter__gt=self._last_counter,
                order_by="counter",
                page_size=PAGE_SIZE,
                no_truncate=1,
            )
            for event in page["results"]:
                yield event
            if not (page["results"] and page.get("next")):
                return

    async def _copy_child_jobs(self) -> None:
        """Copy child jobs sequentially, so that the output of parallel jobs is not interleaved."""
        nodes = await self._client.list_all(f"{self._path}/workflow_nodes")
        children = [node["summary_fields"]["job"] for node in nodes if node.get("job")]
        for child in sorted(children, key=lambda child: child["id"]):
            if child["id"] not in self._copied_job_ids:
                self._copied_job_ids.add(child["id"])
                await self._copy_child_job(child)
                self._last_response_at = monotonic()

    async def _copy_child_job(self, child: JsonObject) -> None:
        name = describe_job(child)
        await self._output.write(f"{name} ({child['name']}):\n")
        try:
            job = await JobPoller(self._client, child, self._output).wait_until_ended()
        except OutageTimeoutError:
            raise
        except FormError as error:
            # Permission to run a workflow does not include permission to read its jobs.
            await self._output.write(f"{name} cannot be read. {error.message}\n")
        else:
            await self._output.write(f"{name} ended as {job['status']}.\n")
