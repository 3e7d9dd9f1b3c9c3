"""Worker processes for jobs whose cost a caller controls, with limits on CPU time and memory."""

import asyncio
import resource
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from sidelane_core.errors import ServiceError
from sidelane_runtime.process_pool import call_in_worker, create_function_pool
from sidelane_runtime.worker_pool import WorkerExitedError

_QUEUE_TIMEOUT_SECONDS = 5
_MAX_RETAINED_BYTES = 128 * 2**20


class LimitedPool:
    """An organisation uses one worker at a time, so organisations are served round-robin."""

    def __init__(self, worker_count: int, purpose: str) -> None:
        """`purpose` is a verb phrase for error messages, such as "validate the arguments"."""
        self.workers = create_function_pool(worker_count)
        self._purpose = purpose
        self._org_locks = WeakValueDictionary[str, asyncio.Lock]()

    async def run_job[*Arguments, T](
        self, org: str, function: Callable[[*Arguments], T], *arguments: *Arguments
    ) -> T | None:
        """Return `function(*arguments)`, or None if it exceeded its `limit_resources`."""
        org_lock = self._org_locks.setdefault(org, asyncio.Lock())
        try:
            async with asyncio.timeout(_QUEUE_TIMEOUT_SECONDS) as queue_timeout:
                # A job can kill its worker, so each organisation reuses its own if possible.
                async with org_lock, self.workers.acquire_worker(org) as worker:
                    queue_timeout.reschedule(None)
                    response = await call_in_worker(worker, _run_in_worker, function, arguments)
                    if isinstance(response, Exception):
                        raise response
                    result, is_reusable = response
                    if not is_reusable:
                        await worker.kill()
        except TimeoutError:
            message = f"No worker was free to {self._purpose} in {_QUEUE_TIMEOUT_SECONDS} s."
            raise ServiceError("overloaded", message, retry_after=1) from None
        except WorkerExitedError as error:
            if error.returncode not in (-signal.SIGKILL, -signal.SIGTERM):
                return None
            message = f"The worker process that had to {self._purpose} was terminated."
            raise ServiceError("unavailable", message, retry_after=1) from None
        if isinstance(result, Exception):
            raise result
        return result


@contextmanager
def limit_resources(cpu_seconds: float, additional_bytes: int) -> Iterator[None]:
    """SIGPROF or a failed allocation terminates the process, even inside native code."""
    # A core dump would contain the arguments.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
    if used_bytes := _read_address_space_bytes():
        # ValueError means that the hard limit is already lower.
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_AS, (used_bytes + additional_bytes, hard_limit))
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, (soft_limit, hard_limit))


def _run_in_worker[*Arguments, T](
    function: Callable[[*Arguments], T], arguments: tuple[*Arguments]
) -> tuple[T | Exception | None, bool]:
    """Return the result, and whether this process is still small enough to be reused."""
    result: T | Exception
    try:
        result = function(*arguments)
    except MemoryError:
        return None, False
    except Exception as error:
        result = error
    return result, (_read_address_space_bytes() or 0) < _MAX_RETAINED_BYTES + _INITIAL_BYTES


def _read_address_space_bytes() -> int | None:
    """Return None without procfs, as on macOS, where only the time limit applies."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize()
    except FileNotFoundError:
        return None


_INITIAL_BYTES = _read_address_space_bytes() or 0
