"""The optimistic-concurrency retry for writes to the registry."""

from collections.abc import Awaitable, Callable, Container

from sidelane_core.errors import ErrorCode, ServiceError
from sidelane_runtime.records.registry import Registry


async def retry_on_conflict[T](
    registry: Registry,
    operation: Callable[[], Awaitable[T]],
    *,
    error_codes: Container[ErrorCode] = ("stale", "conflict"),
    max_attempts: int | None = 5,
) -> T:
    """Run `operation`, which reads and writes `registry`, until no other writer precedes it.

    `stale` means that a record changed, and `conflict` that its name was taken. The registry is
    synchronized before each retry. Attempt number `max_attempts`, if given, raises its error.
    """
    attempt_count = 0
    while True:
        attempt_count += 1
        try:
            return await operation()
        except ServiceError as error:
            if error.code not in error_codes or attempt_count == max_attempts:
                raise
        await registry.sync()
