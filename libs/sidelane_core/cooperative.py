"""Long loops and large copies that let other requests run."""

import asyncio
from collections.abc import Callable, Iterable
from time import perf_counter

from sidelane_core.fair_share import CURRENT_ORG, FairPacer

_TIME_SLICE_SECONDS = 0.001
# An organisation's concurrent loops share one time slice in each iteration of the event loop.
_pacer = FairPacer(max_batch_size=1)
# Copying this many bytes into new memory takes a few milliseconds.
LARGE_COPY_BYTES = 2 * 1024**2
_COPY_PAUSE_SECONDS = 0.003


async def pause_after_copy(size: int) -> None:
    """Separate the copies of a large message by enough time for a small call to finish."""
    if size > LARGE_COPY_BYTES:
        await asyncio.sleep(_COPY_PAUSE_SECONDS)


async def map_cooperatively[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Like `list(map(function, items))`, but yields to the event loop after each time slice."""
    results, deadline = [], perf_counter() + _TIME_SLICE_SECONDS
    for item in items:
        results.append(function(item))
        if perf_counter() > deadline:
            await asyncio.sleep(0)
            await _pacer.wait_to_start(CURRENT_ORG.get())
            deadline = perf_counter() + _TIME_SLICE_SECONDS
    return results
