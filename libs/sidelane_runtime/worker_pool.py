"""A bounded pool of Python subprocesses that exchange length-prefixed messages over pipes."""

import asyncio
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

LENGTH_PREFIX_BYTES = 4


def set_niceness(pid: int, niceness: int) -> None:
    """A failure is ignored, since `pid` may have exited."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, pid, niceness)


class WorkerExitedError(Exception):
    def __init__(self, returncode: int) -> None:
        super().__init__(f"The worker process exited with return code {returncode}.")
        self.returncode = returncode


class Worker:
    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout
        self._process = process
        self._stdin = process.stdin
        self._stdout = process.stdout
        self.affinity_key = ""

    @property
    def is_running(self) -> bool:
        return self._process.returncode is None

    def send_message(self, message: bytes) -> None:
        # The pipe is closed if the process has exited, which `receive_message` reports.
        with suppress(OSError, RuntimeError):
            self._stdin.write(len(message).to_bytes(LENGTH_PREFIX_BYTES))
            self._stdin.write(message)

    async def receive_message(self) -> bytes:
        try:
            length = int.from_bytes(await self._stdout.readexactly(LENGTH_PREFIX_BYTES))
            return await self._stdout.readexactly(length)
        except asyncio.IncompleteReadError, OSError:
            raise WorkerExitedError(await self._process.wait()) from None

    async def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.communicate()


class WorkerPool:
    """Runs `python -m module arguments` on demand. The module must exit when stdin closes."""

    def __init__(
        self,
        module: str,
        max_workers: int,
        arguments: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        niceness: int = 0,
    ) -> None:
        self._niceness = niceness
        self._command = sys.executable, "-SP", "-m", module, *arguments
        self._environment = environment or {}
        self._max_workers = max_workers
        self._semaphore = asyncio.Semaphore(max_workers)
        # Least recently used first.
        self._idle_workers: list[Worker] = []
        self._busy_count = 0

    @property
    def worker_count(self) -> int:
        return self._busy_count + len(self._idle_workers)

    @asynccontextmanager
    async def acquire_worker(self, affinity_key: str = "") -> AsyncIterator[Worker]:
        """Yield a worker for exclusive use. An exception or a cancellation in the block kills it.

        A worker that was last used with another `affinity_key` is reused only if the pool is full.
        """
        async with self._semaphore:
            idle_worker = self._pop_idle_worker(affinity_key)
            self._busy_count += 1
            try:
                worker = idle_worker or await self._start_worker()
                worker.affinity_key = affinity_key
                try:
                    yield worker
                except BaseException:
                    await worker.kill()
                    raise
                self._idle_workers.append(worker)
            finally:
                self._busy_count -= 1

    async def close(self) -> None:
        while self._idle_workers:
            await self._idle_workers.pop().kill()

    def _pop_idle_worker(self, affinity_key: str) -> Worker | None:
        self._idle_workers = [worker for worker in self._idle_workers if worker.is_running]
        for worker in reversed(self._idle_workers):
            if worker.affinity_key == affinity_key:
                self._idle_workers.remove(worker)
                return worker
        return self._idle_workers.pop(0) if self.worker_count >= self._max_workers else None

    async def _start_worker(self) -> Worker:
        process = await asyncio.create_subprocess_exec(
            *self._command,
            stdin=PIPE,
            stdout=PIPE,
            # A traceback could contain the job's data.
            stderr=DEVNULL,
            env={"PYTHONPATH": os.pathsep.join(sys.path), **self._environment},
            limit=2**20,
            # Ctrl-C must not interrupt the jobs that the service is draining.
            # Linux may ignore the niceness of a new session, and uvloop lacks `process_group`.
            preexec_fn=os.setpgrp,
        )
        if self._niceness:
            set_niceness(process.pid, self._niceness)
        return Worker(process)
