"""Sandbox processes. Each runs one script and exits, so no state leaks to the next script."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self
from weakref import WeakValueDictionary

from pydantic_monty import AsyncMonty, ResourceLimits

from sidelane_core.errors import ServiceError
from sidelane_dispatch.scripts.settings import ScriptSettings
from sidelane_runtime.worker_pool import set_niceness

_ACQUIRE_TIMEOUT_SECONDS = 10
_NORMAL_PRIORITY_SECONDS = 0.25
# So that an infinite loop does not starve services or short scripts.
_NICENESS = 10


class SandboxPool:
    """A script occupies its process while it awaits another, so each depth has a semaphore."""

    def __init__(self, monty: AsyncMonty, settings: ScriptSettings) -> None:
        self._monty = monty
        self._max_scripts_per_org = settings.script_workers // 2
        self._depth_semaphores: dict[int, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(settings.script_workers)
        )
        self._org_semaphores: WeakValueDictionary[tuple[str, int], asyncio.Semaphore]
        self._org_semaphores = WeakValueDictionary()
        self._limits = ResourceLimits(
            max_feed_duration_secs=settings.script_seconds, max_memory=settings.script_memory_bytes
        )

    @classmethod
    @asynccontextmanager
    async def create_pool(cls, settings: ScriptSettings, max_depth: int) -> AsyncIterator[Self]:
        max_processes = settings.script_workers * (max_depth + 2)
        async with AsyncMonty(
            max_processes=max_processes, max_checkouts_per_worker=1, pre_warm=2
        ) as monty:
            yield cls(monty, settings)

    async def run_script(
        self,
        org: str,
        depth: int,
        source: str,
        on_print: Callable[[str, str], None] | None = None,
        **names: Any,
    ) -> Any:
        """Run `source` with `names` as globals, and return the value of its last expression."""
        org_semaphore = self._org_semaphores.setdefault(
            (org, depth), asyncio.Semaphore(self._max_scripts_per_org)
        )
        async with AsyncExitStack() as exit_stack:
            try:
                async with asyncio.timeout(_ACQUIRE_TIMEOUT_SECONDS):
                    await exit_stack.enter_async_context(org_semaphore)
                    await exit_stack.enter_async_context(self._depth_semaphores[depth])
            except TimeoutError:
                message = "Too many scripts are running."
                raise ServiceError("overloaded", message, retry_after=1) from None
            session = await exit_stack.enter_async_context(
                self._monty.checkout(limits=self._limits)
            )
            if pid := session.worker_pid:
                timer = asyncio.get_running_loop().call_later(
                    _NORMAL_PRIORITY_SECONDS, set_niceness, pid, _NICENESS
                )
                exit_stack.callback(timer.cancel)
            # Without a callback, printed output would reach this service's log.
            return await session.feed_run(
                source, external_lookup=names, print_callback=on_print or (lambda *_: None)
            )
