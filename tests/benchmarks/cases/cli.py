"""The duration of CLI commands, from process start to exit."""

import json
import statistics
import time

from tests.benchmarks.report import format_table
from tests.harness import local
from tests.harness.api import build_orders_connector


def run(bench):
    up = bench.start_sidelane()

    def time_command(*arguments):
        started_at = time.perf_counter()
        process = local.run_sidelane(
            *arguments, env={"SIDELANE_URL": up.url, "SIDELANE_KEY": up.key}
        )
        assert process.returncode == 0, process.stderr
        return time.perf_counter() - started_at

    def build_row(label, *arguments, rounds=bench.rounds):
        return [
            label,
            f"{statistics.median(time_command(*arguments) for _ in range(rounds)):.2f} s",
        ]

    rows = [build_row("`--help`", "--help"), build_row("`get tools`", "get", "tools")]
    for count in 10, 1000:
        file = bench.directory / f"{count}.json"
        file.write_text(json.dumps(_build_declarations(count), indent=1))
        rows.append(build_row(f"`apply`, {count:,} new entries", "apply", "-f", file, rounds=1))
        rows.append(build_row(f"`apply`, {count:,} unchanged", "apply", "-f", file))
    rows.append(build_row("`export` of them all", "export"))
    for row in rows:
        bench.record_figure(*row)
    yield f"The command line\n\n{format_table(['Command', 'Time'], rows)}"


def _build_declarations(count):
    names = [f"t{count}_{number}" for number in range(count // 2)]
    return {
        "aliases": [{"name": n, "tool": f"api__{n}", "arguments": {"status": "a"}} for n in names],
        "api_connectors": [
            build_orders_connector("https://api.example.com", name=name) for name in names
        ],
    }
