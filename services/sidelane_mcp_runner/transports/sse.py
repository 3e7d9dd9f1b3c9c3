"""Connects to an HTTP+SSE server through the SDK's transport."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

# The SDK is slow to import, and only HTTP+SSE entries need it.
lazy import httpx2
lazy from mcp.client.sse import sse_client
lazy from mcp.shared.message import SessionMessage
lazy from mcp_types import jsonrpc_message_adapter

from sidelane_mcp_runner.entries import SseTarget
from sidelane_mcp_runner.messages import MessageQueue, RunnerError


async def run_sse_connection(
    target: SseTarget,
    headers: Mapping[str, str],
    outbox: MessageQueue,
    on_message: Callable[[bytes], None],
    max_message_bytes: int,
    timeout_seconds: float,
) -> None:
    # The SDK only logs a failed POST, after which its request would wait indefinitely.
    post_failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()

    class ReportingClient(httpx2.AsyncClient):
        async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
            try:
                response = await super().send(request, **options)
                if request.method == "POST" and response.is_error:
                    response.raise_for_status()
            except httpx2.HTTPError as error:
                if not post_failure.done():
                    post_failure.set_result(error)
                raise
            return response

    def create_client(headers: Any = None, timeout: Any = None, auth: Any = None) -> Any:
        # An idle event stream has no read timeout.
        timeout = httpx2.Timeout(timeout_seconds, read=None)
        return ReportingClient(headers=headers, timeout=timeout, trust_env=False)

    async def write_messages(write_stream: Any) -> None:
        while data := await outbox.get_message():
            await write_stream.send(SessionMessage(jsonrpc_message_adapter.validate_json(data)))

    async def raise_post_failure() -> None:
        raise await post_failure

    try:
        async with (
            sse_client(
                target.url,
                {name: value.encode() for name, value in headers.items() if value},
                httpx_client_factory=create_client,
                max_sse_event_size=max_message_bytes,
            ) as (read_stream, write_stream),
            asyncio.TaskGroup() as tasks,
        ):
            tasks.create_task(write_messages(write_stream))
            tasks.create_task(raise_post_failure())
            async for item in read_stream:
                if isinstance(item, Exception):
                    on_message(b"")  # Counts as invalid output.
                else:
                    text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
                    on_message(text.encode())
            raise RunnerError("closed its event stream")
    except Exception as error:
        raise _convert_error(error) from None


def _convert_error(error: BaseException) -> RunnerError:
    """Describe `error` without its text, which may contain the URL or a header."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, RunnerError):
        return error
    if isinstance(error, httpx2.HTTPStatusError):
        status, method = error.response.status_code, error.request.method
        return RunnerError(f"responded to a {method} request with HTTP {status}")
    if isinstance(error, httpx2.SSEError):
        return RunnerError(
            "sent an invalid event stream, or an event above SIDELANE_MCP_RUNNER_MAX_MESSAGE_BYTES"
        )
    return RunnerError(f"could not be reached ({type(error).__name__})")
