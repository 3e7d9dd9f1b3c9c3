"""Streamed turns: what Sidelane adds to the first token, and the memory of open streams."""

import contextlib
import http.client
import json
import statistics
import time
from urllib.parse import urlsplit

from sidelane_contracts.services import SERVICES
from tests.benchmarks import model
from tests.benchmarks.measure import read_memory_mb
from tests.benchmarks.report import format_table

OPEN_STREAMS = 500


def run(bench):
    fake_model, sidelane = bench.start_upstream(model.handle_streamed_turn), bench.start_sidelane()
    sidelane.post_record("/models", model.build_declaration(fake_model))
    yield _measure_first_token(bench, fake_model, sidelane)
    yield _measure_open_streams(bench, sidelane)


def _measure_first_token(bench, fake_model, sidelane):
    delays = {"The model itself": [], "Through Sidelane": []}
    with _open_connection(fake_model) as direct, _open_connection(sidelane) as relayed:
        deadline = time.monotonic() + bench.seconds * bench.rounds
        while time.monotonic() < deadline:
            for connection, samples in zip((direct, relayed), delays.values(), strict=True):
                started = time.perf_counter()
                stream = _read_until_first_token(connection, sidelane.key, "Hello")
                samples.append(1000 * (time.perf_counter() - started))
                stream.read()
    direct_ms, relayed_ms = map(statistics.median, delays.values())
    bench.record_figure("Added to a stream's first token", f"{relayed_ms - direct_ms:.1f} ms")
    rows = [
        [name, f"{statistics.median(ms):.2f} ms", f"{statistics.quantiles(ms, n=100)[98]:.2f} ms"]
        for name, ms in delays.items()
    ]
    return f"### Time to the first token\n\n{format_table(['', 'Median', 'p99'], rows)}"


def _measure_open_streams(bench, sidelane):
    before = read_memory_mb(sidelane.pid)
    with contextlib.ExitStack() as streams:
        for _ in range(OPEN_STREAMS):
            _read_until_first_token(
                streams.enter_context(_open_connection(sidelane)), sidelane.key, "hold"
            )
        during = read_memory_mb(sidelane.pid)
    largest_mb = max(mb for name, mb in during.items() if name in SERVICES)
    bench.record_figure(
        f"The largest service with {OPEN_STREAMS} open streams, with all its processes",
        f"{largest_mb:.0f} MB",
    )
    rows = [[name, f"{before[name]:.0f} MB", f"{during[name]:.0f} MB"] for name in sorted(during)]
    table = format_table(["Process", "Before", "While open"], rows)
    return f"### {OPEN_STREAMS} open streams\n\n{table}"


def _open_connection(server):
    return contextlib.closing(http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=30))


def _read_until_first_token(connection, key, text):
    body = json.dumps({"model": "stand-in", "input": text, "stream": True}).encode()
    connection.request("POST", "/responses", body, {"Authorization": f"Bearer {key}"})
    stream = connection.getresponse()
    if not any(line.startswith(b"event: response.output_text.delta") for line in stream):
        raise RuntimeError(f"A stream with status {stream.status} contained no text delta.")
    return stream
