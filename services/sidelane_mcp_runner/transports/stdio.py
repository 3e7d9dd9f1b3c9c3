"""Runs a stdio server.

The SDK's `stdio_client` is not used: it buffers a line without a limit, adds inherited environment
variables, reports no exit status, and leaves the process group running if its leader exits.
"""

import asyncio
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import override

from sidelane_mcp_runner.entries import StdioTarget
from sidelane_mcp_runner.messages import MessageQueue, RunnerError
from sidelane_mcp_runner.transports.stderr_log import StderrLog

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_EXIT_TIMEOUT_SECONDS = 1
_CHUNK_BYTES = 64 * 1024


class _ProcessProtocol(asyncio.subprocess.SubprocessStreamProtocol):
    """Reports the exit at once. `Process.wait` may also wait for pipes that a descendant holds."""

    def __init__(self) -> None:
        super().__init__(_CHUNK_BYTES, asyncio.get_running_loop())
        self.exited = asyncio.Event()

    @override
    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set()

    async def wait_for_exit(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.exited.wait(), _EXIT_TIMEOUT_SECONDS)


async def run_stdio_server(
    target: StdioTarget,
    env: Mapping[str, str],
    home_directory: Path,
    outbox: MessageQueue,
    on_message: Callable[[bytes], None],
    on_failure: Callable[[RunnerError], None],
    stderr_log: StderrLog,
    max_message_bytes: int,
) -> None:
    transport, protocol = await _start_process(target, env, home_directory)
    assert protocol.stdin and protocol.stdout and protocol.stderr
    stdout_task = asyncio.create_task(_read_lines(protocol.stdout, on_message, max_message_bytes))
    stderr_task = asyncio.create_task(stderr_log.copy_stream(protocol.stderr))
    stdin_task = asyncio.create_task(_write_lines(protocol.stdin, outbox))
    exit_task = asyncio.create_task(protocol.exited.wait())
    tasks = stdout_task, stderr_task, stdin_task, exit_task
    try:
        await asyncio.wait([stdout_task, exit_task], return_when=asyncio.FIRST_COMPLETED)
        # A response that was written just before the exit is still delivered.
        await asyncio.wait([stdout_task], timeout=_EXIT_TIMEOUT_SECONDS)
        if stdout_task.done():
            stdout_task.result()
        await protocol.wait_for_exit()
        raise RunnerError(_describe_exit(transport.get_returncode()))
    except RunnerError as error:
        # Callers need not wait for the shutdown sequence.
        on_failure(error)
    finally:
        stdout_task.cancel()
        protocol.stdin.close()
        try:
            await protocol.wait_for_exit()
            _signal_group(transport.get_pid(), signal.SIGTERM)
            await protocol.wait_for_exit()
        finally:
            _signal_group(transport.get_pid(), signal.SIGKILL)
        await protocol.wait_for_exit()
        await asyncio.wait([stderr_task], timeout=_EXIT_TIMEOUT_SECONDS)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        transport.close()


async def _start_process(
    target: StdioTarget, env: Mapping[str, str], home_directory: Path
) -> tuple[asyncio.SubprocessTransport, _ProcessProtocol]:
    executable = _find_executable(target, env.get("PATH"))
    # `npx` and similar launchers need the interpreter that is installed beside them.
    path = os.pathsep.join(dict.fromkeys((str(executable.parent), *_SYSTEM_PATH)))
    try:
        return await asyncio.get_running_loop().subprocess_exec(
            _ProcessProtocol,
            str(executable),
            *target.args,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={"PATH": path, "HOME": str(home_directory), **env},
            cwd=target.working_directory,
            start_new_session=True,
        )
    except OSError as error:
        raise RunnerError(f"could not be started: {error.strerror}") from None


def _find_executable(target: StdioTarget, search_path: str | None) -> Path:
    if not target.working_directory.is_dir():
        raise RunnerError("could not be started: its cwd is not a directory")
    command = target.command
    if os.sep in command:
        command = str(target.working_directory / command)
    if executable := shutil.which(command, path=search_path):
        return Path(executable).absolute()
    raise RunnerError("could not be started: its command was not found, or is not executable")


async def _read_lines(
    stdout: asyncio.StreamReader, on_message: Callable[[bytes], None], max_message_bytes: int
) -> None:
    line = bytearray()
    while chunk := await stdout.read(_CHUNK_BYTES):
        for index, part in enumerate(chunk.split(b"\n")):
            if index:
                on_message(bytes(line))
                line.clear()
            line += part
            if len(line) > max_message_bytes:
                raise RunnerError(
                    f"wrote a line of more than {max_message_bytes} bytes "
                    "(SIDELANE_MCP_RUNNER_MAX_MESSAGE_BYTES)"
                )
        # `read` does not yield to the event loop while its buffer contains data.
        await asyncio.sleep(0)
    if line:
        on_message(bytes(line))


async def _write_lines(stdin: asyncio.StreamWriter, outbox: MessageQueue) -> None:
    while data := await outbox.get_message():
        stdin.write(data + b"\n")
        await stdin.drain()


def _signal_group(process_id: int, signal_number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process_id, signal_number)


def _describe_exit(return_code: int | None) -> str:
    if return_code is None:
        return "closed its stdout"
    if return_code < 0:
        return f"was terminated by signal {-return_code}"
    return f"exited with status {return_code}"
