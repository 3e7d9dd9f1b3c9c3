"""Open-loop load on `sidelane up`: calls at a fixed rate, regardless of earlier responses."""

import asyncio
import json
import statistics
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import cache
from time import perf_counter
from urllib.parse import urlsplit

import httptools
import uvloop

from tests.benchmarks import orders
from tests.benchmarks.bench import open_bench
from tests.benchmarks.measure import SERIAL, read_memory_mb

TABLE_HEADER = [
    "Load",
    "Sent/s",
    "Served/s",
    "Median, ms",
    "p99, ms",
    "Refused/s",
    "Failed",
    "Memory, MB",
]
# As many as a load balancer might open. A call is dropped if no connection is idle.
_CONNECTIONS = 3000
_SATURATING_CONNECTIONS = 32
_WARM_UP_SECONDS = 2
# The initial burst is admitted completely, and its backlog must drain first.
_ONSET_SECONDS = 12
_MAX_SLOWDOWN_RATIO = 4
# A rejection costs a third of a small call, so 10x load on one machine needs costlier calls.
_RESULT_BYTES = {"1 KB": 0, "240 KB": 240_000}


@dataclass
class OverloadRound:
    name: str
    seconds: float
    latencies: list = field(default_factory=list)
    statuses: Counter = field(default_factory=Counter)
    memory: float = 0

    @property
    def served_per_second(self):
        return len(self.latencies) / self.seconds

    @property
    def failure_count(self):
        return sum(n for status, n in self.statuses.items() if status not in (200, 429, 503))

    def compute_percentile_ms(self, number):
        return 1000 * statistics.quantiles(self.latencies, n=100)[number - 1]

    def build_table_row(self):
        sent_count, rejected_count = self.statuses.total(), self.statuses[429] + self.statuses[503]
        rates = round(sent_count / self.seconds), round(self.served_per_second)
        latency = self.compute_percentile_ms(50), self.compute_percentile_ms(99)
        return (
            self.name,
            *rates,
            *latency,
            round(rejected_count / self.seconds),
            self.failure_count,
            self.memory,
        )


class _Connection(asyncio.Protocol):
    def __init__(self, on_response):
        self._on_response, self._parser = on_response, httptools.HttpResponseParser(self)

    def connection_made(self, transport):
        self.transport = transport

    def send(self, request):
        self.sent_at, self._has_marker = perf_counter(), False
        self.transport.write(request)

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_body(self, part):
        self._has_marker = self._has_marker or orders.MARKER.encode() in part

    def on_message_complete(self):
        status = self._parser.get_status_code()
        self._on_response(self, 0 if status == 200 and not self._has_marker else status)


async def _generate_load(url, request, result, connections, per_second, warm_up):
    """Send `request` at `per_second`; if that is 0, each connection sends after each response."""
    loop, address, idle_connections = asyncio.get_running_loop(), urlsplit(url), deque()

    def on_response(connection, status):
        now = perf_counter()
        if counted_from < now < end:
            result.statuses[status] += 1
            if status == 200:
                result.latencies.append(now - connection.sent_at)
        if per_second or now > end:
            idle_connections.append(connection)
        else:
            connection.send(request)

    for _ in range(connections):
        transport_and_protocol = await loop.create_connection(
            lambda: _Connection(on_response), address.hostname, address.port
        )
        idle_connections.append(transport_and_protocol[1])
    last, due = perf_counter(), 0 if per_second else connections
    counted_from = last + warm_up
    end = counted_from + result.seconds
    while (now := perf_counter()) < end:
        due, last = due + (now - last) * per_second, now
        for _ in range(min(int(due), len(idle_connections))):
            idle_connections.pop().send(request)
        due %= 1
        await asyncio.sleep(0.001)
    while len(idle_connections) < connections and perf_counter() < end + 30:
        await asyncio.sleep(0.05)
    result.statuses["no reply"] = connections - len(idle_connections)
    for connection in idle_connections:
        connection.transport.close()


def _encode_request(up):
    call = {"arguments": orders.ARGUMENTS, "tool_variables": orders.VARIABLES}
    body = json.dumps(call).replace(SERIAL, "12345678")
    head = f"Host: sidelane\r\nAuthorization: Bearer {up.key}\r\nContent-Length: {len(body)}"
    return f"POST /tools/api__orders/call HTTP/1.1\r\n{head}\r\n\r\n{body}".encode()


@cache
def _repeat_to_size(body, size):
    return b"[%b]" % b",".join([body] * (size // len(body))) if size else body


def handle_request(target, headers, body, size):
    return _repeat_to_size(orders.handle_request(target, headers, body), int(size))


def measure_overload(seconds):
    """Yield three rounds for each result size: saturation, 10 times that rate, and a third."""
    for label, size in _RESULT_BYTES.items():
        with open_bench(seconds, 1, False) as bench:
            up = bench.start_sidelane()
            up.post_record(
                "/api_connectors",
                orders.build_connector(bench.start_upstream(handle_request, size).url),
            )
            saturated_round = _measure_round(
                up, OverloadRound(f"{label}, saturated", seconds), _SATURATING_CONNECTIONS
            )
            overloaded_round, recovered_round = (
                OverloadRound("Ten times that", seconds),
                OverloadRound("A third, afterwards", seconds),
            )
            yield (
                saturated_round,
                _measure_round(
                    up,
                    overloaded_round,
                    _CONNECTIONS,
                    10 * saturated_round.served_per_second,
                    _ONSET_SECONDS,
                ),
                _measure_round(
                    up, recovered_round, _CONNECTIONS, saturated_round.served_per_second / 3
                ),
            )


def _measure_round(up, result, connections, per_second=0, warm_up=_WARM_UP_SECONDS):
    uvloop.run(
        _generate_load(up.url, _encode_request(up), result, connections, per_second, warm_up)
    )
    result.memory = sum(read_memory_mb(up.pid).values())
    return result


def find_violations(saturated_round, overloaded_round, recovered_round):
    for load_round in saturated_round, overloaded_round, recovered_round:
        if load_round.failure_count:
            yield f"{load_round.name}: statuses besides 200, 429, 503: {dict(load_round.statuses)}"
    if overloaded_round.compute_percentile_ms(
        50
    ) > _MAX_SLOWDOWN_RATIO * saturated_round.compute_percentile_ms(50):
        median_ms = overloaded_round.compute_percentile_ms(50)
        yield f"after {saturated_round.name}: admitted calls took {median_ms:.0f} ms"
    if recovered_round.statuses[503]:
        yield "calls were still rejected after the overload"
