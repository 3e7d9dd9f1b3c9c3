"""Sends jq filters to the worker processes."""

import asyncio
import marshal
import signal
from weakref import WeakValueDictionary

from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_runtime.result_filters import worker as filter_worker
from sidelane_runtime.worker_pool import WorkerExitedError, WorkerPool

_WORKER_COUNT = 4
_WORKERS_PER_ORG = 2
_QUEUE_TIMEOUT_SECONDS = 10
_REASONS = {
    "failed": "raised an error for this result",
    "too_large": f"produced more than {filter_worker.MAX_OUTPUT_BYTES} bytes",
    "timeout": "exceeded its time limit",
    "crashed": "exceeded its memory limit, or its process was terminated",
    "overloaded": f"found no free worker in {_QUEUE_TIMEOUT_SECONDS} s",
}


class FilterError(Exception):
    """The message is a predicate for "the filter", and contains nothing from its input."""


class FilterPool:
    def __init__(self) -> None:
        self.workers = WorkerPool(filter_worker.__name__, _WORKER_COUNT)
        self._org_semaphores = WeakValueDictionary[str, asyncio.Semaphore]()

    async def check_filter(self, org: str, source: str) -> None:
        """Compile `source`, and raise a validation error for `result_filter` if that fails."""
        try:
            await self.apply_filter(org, source, None)
        except FilterError as error:
            message = f"result_filter {error}."
            if str(error) == _REASONS["overloaded"]:
                raise ServiceError("overloaded", message, retry_after=1) from None
            raise make_validation_error("result_filter", message) from None

    async def apply_filter(self, org: str, source: str, document: bytes | None) -> bytes:
        """Return the filter's one output as JSON, or an array of any other number of outputs."""
        status, output = await self._run_job(org, marshal.dumps((source, document)))
        if status != "ok":
            raise FilterError(_REASONS.get(status) or f"is not valid jq: {output.decode()}")
        return output

    async def _run_job(self, org: str, request: bytes) -> tuple[str, bytes]:
        semaphore = self._org_semaphores.setdefault(org, asyncio.Semaphore(_WORKERS_PER_ORG))
        try:
            async with asyncio.timeout(_QUEUE_TIMEOUT_SECONDS) as queue_timeout:
                async with semaphore, self.workers.acquire_worker(org) as worker:
                    queue_timeout.reschedule(None)
                    worker.send_message(request)
                    response: tuple[str, bytes] = marshal.loads(await worker.receive_message())
        except TimeoutError:
            return "overloaded", b""
        except WorkerExitedError as error:
            return "timeout" if error.returncode == -signal.SIGPROF else "crashed", b""
        return response


FILTER_POOL = FilterPool()
