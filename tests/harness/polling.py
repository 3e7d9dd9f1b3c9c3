import asyncio
import inspect
import time

DEFAULT_TIMEOUT_SECONDS = 30


def wait_until(check, timeout=DEFAULT_TIMEOUT_SECONDS, interval=0.05):
    """Call `check` until it returns a truthy value, and return that value.

    An AssertionError from `check` is retried; the last one is raised after `timeout` seconds.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            if inspect.isawaitable(result):
                raise TypeError("Use `await wait_until_async(...)` for an async `check`.")
            return _assert_truthy(result, timeout)
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(interval)


async def wait_until_async(check, timeout=DEFAULT_TIMEOUT_SECONDS, interval=0.05):
    """Poll like `wait_until` without blocking the event loop. `check` may be sync or async."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            return _assert_truthy(await result if inspect.isawaitable(result) else result, timeout)
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(interval)


def _assert_truthy(result, timeout):
    assert result, f"Timed out after {timeout} s; the last result was {result!r}"
    return result
