"""A pool of worker processes for JavaScript and jq.

Processes, not threads: QuickJS measures its time limit over the whole process, jq cannot be
interrupted at all, and jq can read the environment.
"""

import asyncio
import itertools
import marshal
import os
import signal
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal, NamedTuple
from weakref import WeakValueDictionary

from sidelane_forms.errors import EvaluationError
from sidelane_forms.js_values import JsonValue
from sidelane_runtime.worker_pool import Worker, WorkerExitedError, WorkerPool

JobKind = Literal["script", "jq", "test"]

_WORKER_MODULE = "sidelane_forms.expressions.worker"
_FAILURE_MESSAGES = {
    "script": "the expression failed",
    "jq": "the jq filter failed",
    "test": "the regular expression failed",
}


class _Job(NamedTuple):
    kind: JobKind
    code: str
    data: JsonValue
    future: asyncio.Future[JsonValue]


class Sandbox:
    """Limits the workers per user, so that one user's infinite loops never block other users."""

    def __init__(
        self, *, cpu_seconds: float = 2, max_workers: int = 12, workers_per_user: int = 3
    ) -> None:
        self.cpu_seconds = cpu_seconds
        environment = {"TZ": os.environ["TZ"]} if "TZ" in os.environ else {}
        self.pool = WorkerPool(_WORKER_MODULE, max_workers, [str(cpu_seconds)], environment)
        self._workers_per_user = workers_per_user
        self._user_semaphores: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._session_ids = itertools.count(1)

    @asynccontextmanager
    async def open_session(self, user: str) -> AsyncIterator[SandboxSession]:
        user_semaphore = self._user_semaphores.setdefault(
            user, asyncio.Semaphore(self._workers_per_user)
        )
        session = SandboxSession(self, next(self._session_ids), user_semaphore)
        try:
            yield session
        finally:
            await session.close()

    async def close(self) -> None:
        await self.pool.close()


class SandboxSession:
    """The jobs of one request. Jobs that are ready at the same time are sent as one batch."""

    def __init__(
        self, sandbox: Sandbox, session_id: int, user_semaphore: asyncio.Semaphore
    ) -> None:
        self._sandbox = sandbox
        self._session_id = session_id
        self._user_semaphore = user_semaphore
        self._jobs: deque[_Job] = deque()
        self._sender_task: asyncio.Task[None] | None = None
        # Code that terminated a worker is not retried, for example for each of 500 rows.
        self._fatal_errors: dict[str, str] = {}

    def submit_job(self, kind: JobKind, code: str, data: JsonValue) -> asyncio.Future[JsonValue]:
        future = asyncio.get_running_loop().create_future()
        self._jobs.append(_Job(kind, code, data, future))
        if self._sender_task is None or self._sender_task.done():
            self._sender_task = asyncio.create_task(self._send_all())
        return future

    async def close(self) -> None:
        if self._sender_task and self._sender_task.cancel():
            await asyncio.wait([self._sender_task])

    async def _send_all(self) -> None:
        try:
            while self._drop_fatal_jobs():
                async with self._user_semaphore, self._sandbox.pool.acquire_worker() as worker:
                    await self._send_batch(worker)
        except OSError, RuntimeError, ValueError:
            for job in self._jobs:
                _fail_job(job, "the expression could not be sent to the sandbox")
            self._jobs.clear()

    def _drop_fatal_jobs(self) -> bool:
        if self._fatal_errors:
            for job in self._jobs:
                if job.code in self._fatal_errors:
                    _fail_job(job, self._fatal_errors[job.code])
            self._jobs = deque(job for job in self._jobs if not job.future.done())
        return bool(self._jobs)

    async def _send_batch(self, worker: Worker) -> None:
        # Not pickle, which would let a worker that runs users' code execute code in this process.
        worker.send_message(marshal.dumps((self._session_id, [job[:3] for job in self._jobs])))
        for _ in range(len(self._jobs)):
            try:
                succeeded, result = marshal.loads(await worker.receive_message())
            except WorkerExitedError as error:
                self._fatal_errors[self._jobs[0].code] = self._describe_exit(error.returncode)
                return
            job = self._jobs.popleft()
            if not succeeded:
                _fail_job(job, _FAILURE_MESSAGES[job.kind], result)
            elif not job.future.done():
                job.future.set_result(result)

    def _describe_exit(self, return_code: int) -> str:
        if return_code == -signal.SIGPROF:
            return f"stopped at the time limit of {self._sandbox.cpu_seconds:g} s"
        return "stopped at the memory limit, or the sandbox failed"


def _fail_job(job: _Job, message: str, detail: str = "") -> None:
    if not job.future.done():
        job.future.set_exception(EvaluationError(message, detail))
