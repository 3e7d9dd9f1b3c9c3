"""A supervised subprocess and its temporary directory, neither of which outlives the worker."""

import asyncio
import codecs
import json
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from sidelane_forms.jobs.output import JobOutputWriter

_SUPERVISOR_COMMAND = (sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")))
_READ_BYTES = 256 * 1024
_READ_TIMEOUT_SECONDS = 0.25
_DRAIN_TIMEOUT_SECONDS = 10


@dataclass
class SupervisedProcess:
    temp_directory: Path
    _supervisor: asyncio.subprocess.Process
    _output_reader: asyncio.StreamReader

    async def run_command(self, command: list[str], output: JobOutputWriter) -> bool:
        assert self._supervisor.stdin
        self._supervisor.stdin.write(json.dumps(command).encode() + b"\n")
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async for data in self._read_chunks():
            await output.write(decoder.decode(data))
        return await self._supervisor.wait() == 0

    async def _read_chunks(self) -> AsyncIterator[bytes]:
        """Yield output with a timeout after exit, since a spawned daemon may keep the pipe open."""
        last_seen_running = monotonic()
        while monotonic() < last_seen_running + _DRAIN_TIMEOUT_SECONDS or self._is_running:
            if was_running := self._is_running:
                last_seen_running = monotonic()
            try:
                async with asyncio.timeout(_READ_TIMEOUT_SECONDS):
                    data = await self._output_reader.read(_READ_BYTES)
            except TimeoutError:
                if was_running:
                    continue
                return
            if not data:
                return
            yield data

    @property
    def _is_running(self) -> bool:
        return self._supervisor.returncode is None


@asynccontextmanager
async def start_supervisor(
    working_directory: Path, build_environment: Callable[[Path], dict[str, str]]
) -> AsyncIterator[SupervisedProcess]:
    """Start the supervisor before any file is written to its temporary directory.

    Exiting the context terminates its processes and removes the directory.
    """
    async with AsyncExitStack() as stack:
        temp_directory = Path(tempfile.mkdtemp(prefix="sidelane-job-"))
        stack.callback(shutil.rmtree, temp_directory, ignore_errors=True)
        # Ansible rejects the non-blocking sockets that the event loop would pass to it.
        read_fd, write_fd = os.pipe()
        pipe = stack.enter_context(os.fdopen(read_fd, "rb", 0))
        try:
            supervisor = await asyncio.create_subprocess_exec(
                *_SUPERVISOR_COMMAND,
                temp_directory,
                stdin=asyncio.subprocess.PIPE,
                stdout=write_fd,
                stderr=write_fd,
                cwd=working_directory,
                env=build_environment(temp_directory),
                start_new_session=True,
            )
        finally:
            os.close(write_fd)
        assert supervisor.stdin
        stack.push_async_callback(supervisor.wait)
        stack.callback(supervisor.stdin.close)
        output_reader = asyncio.StreamReader(_READ_BYTES)
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(output_reader), pipe
        )
        stack.callback(transport.close)
        yield SupervisedProcess(temp_directory, supervisor, output_reader)
