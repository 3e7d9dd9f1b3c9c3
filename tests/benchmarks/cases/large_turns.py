"""A turn with many exposed tools, and a turn with a long conversation history."""

import statistics
import time

from tests.benchmarks import model, orders
from tests.benchmarks.report import format_series, format_table


def run(bench):
    api, fake_model = (
        bench.start_upstream(orders.handle_request),
        bench.start_upstream(model.handle_tool_turn),
    )
    sidelane = bench.start_sidelane()
    sidelane.post_record("/models", model.build_declaration(fake_model) | {"api_key": "unused"})
    names = ["orders", *(f"other{number}" for number in range(499))]
    for name in names:
        sidelane.post_record("/api_connectors", orders.build_connector(api.url) | {"name": name})

    def measure_median(tools=1, messages=1):
        input_messages = [
            {"role": ("user", "assistant")[n % 2], "content": f"Message {n}. " + "Words. " * 70}
            for n in range(messages | 1)
        ]
        body = {
            "model": "stand-in",
            "input": input_messages,
            "tools": [{"type": "tool", "name": f"api__{name}"} for name in names[:tools]],
            "tool_variables": orders.VARIABLES,
        }
        times = []
        for _ in range(15):
            started_at = time.perf_counter()
            response = sidelane.api.post("/responses", json=body)
            times.append(1000 * (time.perf_counter() - started_at))
            assert model.MARKER in response.text, response.text
        return statistics.median(times)

    by_tools = [measure_median(tools=count) for count in (1, 50, 500)]
    bench.record_figure("A turn with 1, 50 and 500 tools on offer", format_series(by_tools, "ms"))
    by_messages = [measure_median(messages=count) for count in (100, 1000)]
    bench.record_figure("A turn after 100 and 1,000 messages", format_series(by_messages, "ms"))
    table = format_table(["Turn", "Time"], bench.figures.items())
    yield f"### Large turns, one at a time\n\nMedians of 15.\n\n{table}"
