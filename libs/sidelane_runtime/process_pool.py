"""Function calls in worker processes, so that large inputs do not block the event loop.

Threads would not help: parsers and regular expressions hold the GIL throughout.
This module is also the entry point of those processes.
"""

import pickle
import sys
from collections.abc import Callable

from sidelane_core.cooperative import pause_after_copy
from sidelane_core.errors import ServiceError
from sidelane_core.fair_share import CURRENT_ORG, FairSemaphore
from sidelane_runtime.worker_pool import LENGTH_PREFIX_BYTES, Worker, WorkerExitedError, WorkerPool

# Below this size, the function takes about as long as the round trip to a worker.
OFFLOAD_THRESHOLD_BYTES = 256 * 1024


def create_function_pool(max_workers: int, niceness: int = 0) -> WorkerPool:
    """Return a pool whose workers serve `call_in_worker`."""
    return WorkerPool(__name__, max_workers, niceness=niceness)


# Small calls take priority. With a higher niceness, a busy host starves a large result.
_pool = create_function_pool(max_workers=3, niceness=3)
_worker_slots = FairSemaphore(3, max_per_org=2)


async def offload_if_large[*Arguments, T](
    size: int, function: Callable[[*Arguments], T], *arguments: *Arguments
) -> T:
    """Return `function(*arguments)`, from a worker if `size` reaches the threshold."""
    if size < OFFLOAD_THRESHOLD_BYTES:
        return function(*arguments)
    await _worker_slots.acquire(org := CURRENT_ORG.get())
    try:
        # With affinity, a busy organisation starts new workers and leaves the others theirs.
        async with _pool.acquire_worker(org) as worker:
            result = await call_in_worker(worker, function, *arguments)
    except WorkerExitedError:
        message = "The tool ran, but the process that read its large result was stopped."
        raise ServiceError("outcome_unknown", message) from None
    finally:
        _worker_slots.release(org)
    if isinstance(result, Exception):
        raise result
    return result


async def call_in_worker[*Arguments, T](
    worker: Worker, function: Callable[[*Arguments], T], *arguments: *Arguments
) -> T | Exception:
    """`function`, `arguments` and the result must be picklable.

    An exception of `function` is returned, because raising it would make the pool kill `worker`.
    """
    worker.send_message(pickle.dumps((function, arguments)))
    response = await worker.receive_message()
    await pause_after_copy(len(response))
    result: T | Exception = pickle.loads(response)
    await pause_after_copy(len(response))
    return result


def _serve_call() -> None:
    # Unpickling from the stream avoids a copy of the message.
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        response = pickle.dumps(function(*arguments))
    except Exception as error:
        response = pickle.dumps(error)
    sys.stdout.buffer.writelines([len(response).to_bytes(LENGTH_PREFIX_BYTES), response])
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    while sys.stdin.buffer.read(LENGTH_PREFIX_BYTES):
        _serve_call()
