"""Requests between services of one process: the same contract as over NATS, without the frames.

The handler runs in its own task and context, so that it sees nothing of its caller but the request
and the trace, and so that a cancelled caller does not wait for it.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from time import monotonic
from typing import Any

from sidelane_contracts.base import Message, Subject
from sidelane_core.errors import ServiceError
from sidelane_core.fair_share import CURRENT_ORG
from sidelane_runtime.bus.channel import make_timeout_error
from sidelane_runtime.bus.rpc_server import RpcServer
from sidelane_runtime.telemetry.tracing import get_current_span

type _Reply = Message | ServiceError | None


class _LocalCall:
    """The replies of one request. None ends a stream."""

    __slots__ = ("_loop", "deadline", "reader", "replies", "writer")

    def __init__(self, loop: asyncio.AbstractEventLoop, timeout: float) -> None:
        self._loop = loop
        self.deadline = monotonic() + timeout
        self.replies: list[_Reply] = []
        self.reader: asyncio.Future[None] | None = None
        self.writer: asyncio.Future[None] | None = None

    def put_reply(self, reply: _Reply) -> None:
        self.replies.append(reply)
        if self.reader and not self.reader.done():
            self.reader.set_result(None)

    async def wait_until_read(self) -> None:
        self.writer = self._loop.create_future()
        await self.writer

    async def read_reply(self) -> Any:
        if not self.replies:
            self.reader = self._loop.create_future()
            await self.reader
        reply = self.replies.pop(0)
        if self.writer and not self.writer.done():
            self.writer.set_result(None)
        if isinstance(reply, ServiceError):
            raise reply
        return reply


class LocalRpc:
    def __init__(self, server: RpcServer) -> None:
        self._server = server
        self._loop = asyncio.get_running_loop()
        self.handlers: dict[str, Callable[[Any], Any]] = {}
        self._calls: set[_LocalCall] = set()

    async def send_request[Request: Message, Reply: Message](
        self, subject: Subject[Request, Reply], request: Request, timeout: float
    ) -> Reply:
        handler, call = self.handlers[subject.name], _LocalCall(self._loop, timeout)

        async def handle_request() -> None:
            reply = await handler(_copy_message(subject, subject.request, request))
            call.put_reply(_copy_message(subject, subject.reply, reply))

        self._start_handler(subject, call, handle_request)
        try:
            reply: Reply = await call.read_reply()
        except BaseException:
            self._server.cancel_request(call)
            raise
        finally:
            self._calls.remove(call)
        return reply

    async def stream_replies[Request: Message, Reply: Message](
        self, subject: Subject[Request, Reply], request: Request, timeout: float
    ) -> AsyncGenerator[Reply]:
        handler, call = self.handlers[subject.name], _LocalCall(self._loop, timeout)

        async def handle_request() -> None:
            replies = handler(_copy_message(subject, subject.request, request))
            async with aclosing(replies):
                async for reply in replies:
                    call.put_reply(_copy_message(subject, subject.reply, reply))
                    await call.wait_until_read()
            call.put_reply(None)

        self._start_handler(subject, call, handle_request)
        try:
            while (reply := await call.read_reply()) is not None:
                yield reply
        finally:
            self._server.cancel_request(call)
            self._calls.remove(call)

    def sweep_calls(self) -> None:
        now = monotonic()
        for call in self._calls:
            if now > call.deadline:
                call.put_reply(make_timeout_error())
                self._server.cancel_request(call)

    def _start_handler(
        self,
        subject: Subject[Any, Any],
        call: _LocalCall,
        handle_request: Callable[[], Awaitable[None]],
    ) -> None:
        self._calls.add(call)
        self._server.start_request(
            subject,
            call,
            CURRENT_ORG.get(),
            get_current_span(),
            handle_request,
            call.put_reply,
        )


def _copy_message[M: Message](subject: Subject[Any, Any], model: type[M], message: M) -> M:
    return message if subject.shares_messages else model.from_wire(message.to_wire())
