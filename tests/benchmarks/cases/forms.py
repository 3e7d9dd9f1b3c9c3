"""Resolving forms: the largest public one, growth with fields and rows, and slow lookups."""

import asyncio
import gc
import os
import shutil
import sys
from contextlib import closing
from functools import partial
from statistics import median
from time import perf_counter

import uvloop
from pydantic_core import to_json

from sidelane_cli.local.ports import find_free_port
from sidelane_forms.expressions.sandbox import Sandbox
from tests.benchmarks.report import format_table
from tests.harness.form_corpus import CORPUS, choose_missing_values
from tests.harness.form_engine import FormDriver, compute_test_digest
from tests.harness.forms import (
    build_expression_field,
    build_field,
    build_form,
    build_subform,
    call_form_tool,
    post_form_rpc,
    write_yaml,
)
from tests.harness.servers import start_servers
from tests.harness.stack import Stack
from tests.harness.upstream import Upstream

ROW = build_subform(
    "row",
    build_field("host", required=True, regex="^[a-z0-9]+$"),
    build_field("size", "number", default=1, maxValue=9),
    build_expression_field("name", "'$(host)'.toUpperCase() + '.$(__parent__.zone)'"),
)


def run(bench):
    rows = _measure_public_forms(bench) if CORPUS.is_dir() else []
    # The same garbage collector settings as in a service.
    gc.freeze()
    gc.set_threshold(20_000)
    rows += uvloop.run(_measure_in_process(bench)) + _measure_slow_lookups(bench)
    for label, median_ms, ratio in rows:
        bench.record_figure(label, f"{median_ms} ms" + (ratio and f", {ratio} as long"))
    yield "### Resolving a form\n\n" + format_table(
        ["Case", "Median (ms)", "Against the smaller"], rows
    )


def _generate_fields(count):
    """Yield `count` fields: half text inputs with a regex, half JavaScript that reads one."""
    for n in range(count // 2):
        yield build_field(f"t{n}", default=f"v{n}", regex="^v", model=f"group{n % 10}.t{n}")
        yield build_expression_field(f"e{n}", f"'$(t{n})'.toUpperCase()", runLocal=True)


def _build_hosts(count):
    return {"hosts": [{"host": f"h{n}"} for n in range(count)]}


def _build_comparison_rows(names, times):
    small, large = times
    return [
        [names[0], f"{small:.1f}", ""],
        [names[1], f"{large:.1f}", f"{large / small:.1f} times"],
    ]


async def _time_resolution(bench, filler, loaded_form, values=None):
    """Return the median ms of the service's `resolve_field` work, including JSON encoding."""
    times = []
    for _ in range(5 * bench.rounds + 1):
        started = perf_counter()
        resolution = await filler.resolve_form(loaded_form, values)
        to_json(
            resolution.build_report() | await resolution.build_approval_payload(compute_test_digest)
        )
        times.append((perf_counter() - started) * 1000)
        assert resolution.is_complete and not any(
            "error" in entry for entry in resolution.build_report()["fields"]
        )
    return median(times[1:])


async def _measure_in_process(bench):
    sandbox = Sandbox()
    filler = FormDriver(bench.directory, sandbox)
    time_resolution = partial(_time_resolution, bench, filler)
    times = [
        await time_resolution(filler.load_form(*_generate_fields(count))) for count in (100, 1000)
    ]
    rows = _build_comparison_rows(("100 fields", "1,000 fields"), times)
    list_form = filler.load_form(
        build_field("zone", default="eu"),
        build_field("hosts", "list", subform="row"),
        subforms=[ROW],
    )
    rows += _build_comparison_rows(
        ("50 rows", "500 rows"),
        [await time_resolution(list_form, _build_hosts(n)) for n in (50, 500)],
    )
    await sandbox.close()
    return rows


async def _respond_slowly(request):
    await asyncio.sleep(0.1)
    return [1]


def _measure_over_mcp(bench, api, name, values):
    """Return the median ms to the last response byte, and the last report."""
    times, call = [], {"name": "resolve_field", "arguments": {"form": name, "values": values}}
    for _ in range(10 * bench.rounds + 1):
        started = perf_counter()
        response = post_form_rpc(api, "tools/call", call)
        times.append((perf_counter() - started) * 1000)
    report = response.json()["result"]["structuredContent"]
    assert report["complete"] and not any("error" in entry for entry in report["fields"])
    return f"{median(times[1:]):.1f}", report


def _measure_public_forms(bench):
    directory = bench.directory / "public"
    (directory / "forms").mkdir(parents=True)
    for suffix in "create_svm", "create_volume":
        shutil.copy(next(CORPUS.glob(f"*_{suffix}.yaml")), directory / "forms")
    env = {"SIDELANE_LOG_LEVEL": "INFO", "OTEL_EXPORTER_OTLP_ENDPOINT": None}
    servers = bench.cleanup.enter_context(start_servers(bench.directory))
    stack = Stack(servers, bench.directory, ["gateway", "vault"], env, dedicated_nats=False)
    api, rows = bench.cleanup.enter_context(closing(stack)).create_client(), []
    env = {name: value for name, value in stack.env.items() if value}
    env |= {"SIDELANE_FORMS_DIR": str(directory), "PYTHONPATH": os.pathsep.join(sys.path)}
    env |= {"SIDELANE_METRICS_PORT": str(port := find_free_port())}
    command = [sys.executable, "-m", "tests.benchmarks.corpus_service"]
    bench.start_server(
        "forms", command, port, env, lambda: "result" in post_form_rpc(api, "tools/list").json()
    )
    for form_summary in call_form_tool(api, "list_forms")["forms"]:
        name, values = form_summary["name"], {}
        resolve = partial(call_form_tool, api, "resolve_field", form=name)
        while (
            chosen_values := choose_missing_values(resolve(values=values))
        ).keys() - values.keys():
            values = chosen_values | values
        median_ms, report = _measure_over_mcp(bench, api, name, values)
        case = f"Public form with {len(report['fields'])} fields, through `/forms/mcp`"
        rows.append([f"{case}, lookups aside", median_ms, ""])
    return rows


def _measure_slow_lookups(bench):
    upstream = bench.cleanup.enter_context(closing(Upstream()))
    upstream.default = _respond_slowly
    lookups = [
        build_expression_field(f"l{n}", f"fn.fnRestBasic('get','{upstream.url}/{n}')")
        for n in range(10)
    ]
    directory = bench.directory / "served"
    write_yaml(directory / "forms/slow.yaml", build_form("slow", *lookups))
    median_ms, _ = _measure_over_mcp(
        bench, bench.start_sidelane({"SIDELANE_FORMS_DIR": str(directory)}).api, "slow", {}
    )
    return [["Ten lookups of 100 ms, through `/forms/mcp`", median_ms, ""]]
