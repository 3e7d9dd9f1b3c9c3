"""The outbound HTTP client: deadlines, redirects and retries."""

from time import monotonic
from typing import Self

from sidelane_core.fair_share import CURRENT_ORG, FairCounter
from sidelane_core.memory_budget import MemoryBudget
from sidelane_egress.connection import HttpConnection, ResponseReader
from sidelane_egress.dialer import Dialer
from sidelane_egress.errors import EgressError
from sidelane_egress.pool import ConnectionPool
from sidelane_egress.redirects import REDIRECT_STATUSES, build_redirect_request
from sidelane_egress.requests import EgressRequest, format_header_lines, normalize_token
from sidelane_egress.responses import BodyReader, EgressResponse, StreamedResponse
from sidelane_egress.settings import EgressSettings
from sidelane_egress.urls import Origin, parse_url

_IDEMPOTENT_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "PUT", "DELETE"})
_MAX_REDIRECTS = 10
_LARGE_BODY_BYTES = 64 * 1024


class EgressClient:
    """An async context manager. Any HTTP status is a response; failures raise `EgressError`."""

    def __init__(self, settings: EgressSettings) -> None:
        self.max_calls = settings.egress_max_calls_per_origin
        self.max_bytes = settings.max_result_bytes
        self.in_flight: dict[Origin, FairCounter] = {}
        self.memory_budget = MemoryBudget(settings.egress_max_in_flight_bytes)
        self.dialer = Dialer(settings)
        self.pool = ConnectionPool()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.pool.close()

    async def fetch_response(self, request: EgressRequest, *, timeout: float) -> EgressResponse:
        call = OutboundCall(self, request, timeout)
        response = await call.open()
        try:
            return EgressResponse(response, await BodyReader(response, self.memory_budget).read())
        finally:
            call.close()

    def stream_response(self, request: EgressRequest, *, timeout: float) -> OutboundCall:
        """Send `request` in `async with`. Exiting before the body ends closes the connection."""
        return OutboundCall(self, request, timeout)


class OutboundCall:
    __slots__ = (
        "_connection",
        "_deadline",
        "_egress",
        "_org",
        "_parsed_origin",
        "_request",
        "_target",
    )

    def __init__(self, egress: EgressClient, request: EgressRequest, timeout: float) -> None:
        self._egress = egress
        self._org = CURRENT_ORG.get()
        self._request = request
        self._parsed_origin, self._target = parse_url(request.url)
        self._deadline = monotonic() + timeout
        self._connection: HttpConnection | None = None

    async def __aenter__(self) -> StreamedResponse:
        response = await self.open()
        try:
            return StreamedResponse(response, self._egress.memory_budget)
        except BaseException:
            self.close()
            raise

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def open(self) -> ResponseReader:
        """Wait for the final response's headers. Unless this raises, call `close` afterwards."""
        in_flight, origin = self._egress.in_flight, self._parsed_origin.origin
        if (calls := in_flight.get(origin)) is None:
            calls = in_flight[origin] = FairCounter()
        elif not calls.has_capacity(self._org, self._egress.max_calls):
            raise EgressError(
                "overloaded",
                f"{self._egress.max_calls} calls are already waiting for this server "
                "(SIDELANE_EGRESS_MAX_CALLS_PER_ORIGIN).",
                sent=False,
            )
        calls.increment(self._org)
        try:
            return await self._receive_final_response()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._release_connection()
        in_flight, origin = self._egress.in_flight, self._parsed_origin.origin
        calls = in_flight[origin]
        calls.decrement(self._org)
        if not calls.total:
            del in_flight[origin]

    async def _receive_final_response(self) -> ResponseReader:
        redirect_count, was_resent, has_run = 0, False, False
        while redirect_count <= _MAX_REDIRECTS:
            method = normalize_token(self._request.method)
            try:
                response = await self._send_request(method)
            except EgressError as error:
                # A pooled connection may have been closed by the server just as it was reused.
                if (
                    was_resent
                    or error.code != "connection_lost"
                    or method not in _IDEMPOTENT_METHODS
                ):
                    if not error.sent and (was_resent or redirect_count):
                        # The original code would tell the caller that nothing ran.
                        error.code, error.sent = "connection_lost", True
                    raise
                was_resent = True
            else:
                if response.status not in REDIRECT_STATUSES or b"location" not in response.headers:
                    if has_run and response.status >= 400:
                        raise _make_redirect_target_error(response.status)
                    return response
                self._request = build_redirect_request(self._request, response)
                self._parsed_origin, self._target = parse_url(self._request.url)
                has_run |= method not in _IDEMPOTENT_METHODS and self._request.method == "GET"
                redirect_count += 1
            self._release_connection()
        raise EgressError("redirect_refused", "The server redirected too many times.")

    async def _send_request(self, method: str) -> ResponseReader:
        egress, origin = self._egress, self._parsed_origin.origin
        header_block = format_header_lines(self._request, self._parsed_origin)
        if (timeout_seconds := self._deadline - monotonic()) <= 0:
            raise EgressError("timeout", "The timeout expired before sending.", sent=False)
        if (connection := egress.pool.acquire_connection(origin)) is None:
            connection = await egress.dialer.dial_origin(origin, timeout_seconds)
            timeout_seconds = self._deadline - monotonic()
            if not connection.is_open:
                raise EgressError(
                    "connection_lost", "The server closed the connection immediately.", sent=False
                )
        body = self._request.body
        response = connection.send_request(
            method, self._target, header_block, body, timeout_seconds, egress.max_bytes
        )
        self._connection = connection
        while not response.status:
            await response.wait_for_data()
        # The server may have stopped reading, and unsent body bytes would block the next request.
        if response.status >= 300 and body and len(body) > _LARGE_BODY_BYTES:
            connection.is_retired = True
        return response

    def _release_connection(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            self._egress.pool.release_connection(self._parsed_origin.origin, connection)


def _make_redirect_target_error(status: int) -> EgressError:
    """Report `status` as an error, since a 401 or 429 response would make the caller retry."""
    message = f"The server accepted the request, but its redirect target responded {status}."
    return EgressError("redirect_refused", message)
