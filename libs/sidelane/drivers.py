"""The I/O drivers: the only code with a synchronous and an asynchronous version."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, closing, contextmanager, suppress
from typing import Any

import httpx

from sidelane.errors import convert_transport_error, parse_error_response
from sidelane.models import Event
from sidelane.operations import Operation, PagedOperation
from sidelane.requests import ApiRequest, parse_event_line, parse_response_body


@contextmanager
def _translate_errors(http: httpx.Client | httpx.AsyncClient) -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        # The httpx error references the request (key and body), reachable through `__context__`.
        error.request = httpx.Request("GET", http.base_url)
        raise convert_transport_error(error, str(http.base_url).rstrip("/")) from None


class SyncDriver:
    def __init__(self, http: httpx.Client) -> None:
        self.http = http

    def run[T](self, operation: Operation[T]) -> T:
        try:
            request = next(operation)
            while True:
                request = operation.send(self._send_request(request))
        except StopIteration as stop:
            result: T = stop.value
            return result

    def iterate[T](self, pages: PagedOperation[T]) -> Iterator[T]:
        response = None
        with suppress(StopIteration):
            while True:
                step = pages.send(response)
                if isinstance(step, ApiRequest):
                    response = self._send_request(step)
                else:
                    yield from step

    @contextmanager
    def stream_events(self, request: ApiRequest) -> Iterator[Iterator[Event]]:
        def iter_events() -> Iterator[Event]:
            with _translate_errors(self.http):
                yield from filter(None, map(parse_event_line, response.iter_lines()))

        with _translate_errors(self.http):
            response = self.http.send(request.build_http_request(self.http), stream=True)
            if not response.is_success:
                response.read()
                raise parse_error_response(response)
        with closing(response):
            yield iter_events()

    def _send_request(self, request: ApiRequest) -> Any:
        with _translate_errors(self.http):
            return parse_response_body(self.http.send(request.build_http_request(self.http)))


class AsyncDriver:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self.http = http

    async def run[T](self, operation: Operation[T]) -> T:
        try:
            request = next(operation)
            while True:
                request = operation.send(await self._send_request(request))
        except StopIteration as stop:
            result: T = stop.value
            return result

    async def iterate[T](self, pages: PagedOperation[T]) -> AsyncIterator[T]:
        response = None
        with suppress(StopIteration):
            while True:
                step = pages.send(response)
                if isinstance(step, ApiRequest):
                    response = await self._send_request(step)
                else:
                    for item in step:
                        yield item

    @asynccontextmanager
    async def stream_events(self, request: ApiRequest) -> AsyncIterator[AsyncIterator[Event]]:
        async def iter_events() -> AsyncIterator[Event]:
            with _translate_errors(self.http):
                async for line in response.aiter_lines():
                    if event := parse_event_line(line):
                        yield event

        with _translate_errors(self.http):
            response = await self.http.send(request.build_http_request(self.http), stream=True)
            if not response.is_success:
                await response.aread()
                raise parse_error_response(response)
        async with aclosing(response):
            yield iter_events()

    async def _send_request(self, request: ApiRequest) -> Any:
        with _translate_errors(self.http):
            return parse_response_body(await self.http.send(request.build_http_request(self.http)))
