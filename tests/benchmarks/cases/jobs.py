"""The latency from a launch to its process start, and of reading the tail of a long output."""

import statistics
import time

from tests.benchmarks.report import format_table
from tests.harness.forms import build_field, build_form, call_form_tool, write_yaml
from tests.harness.jobs import run_job

LAUNCHES = 20
READS = 50
OUTPUT_BYTES = 100_000_000
# Replaces ansible-playbook, whose startup takes almost 1 s and is not Sidelane's cost.
PROGRAM = f"""#!/bin/sh
date +%s.%N
case "$*" in *long.yaml) yes 'ok: [web1] => (item=one more line)' | head -c {OUTPUT_BYTES};; esac
"""


def run(bench):
    directory, program = bench.directory / "job-forms", bench.directory / "stand-in"
    (directory / "playbooks").mkdir(parents=True)
    write_yaml(directory / "config.yaml", {"constants": {}})
    forms = [
        build_form(name, build_field("pw", "password"), playbook=f"{name}.yaml")
        for name in ("short", "long")
    ]
    write_yaml(directory / "forms" / "all.yaml", forms)
    program.write_text(PROGRAM)
    program.chmod(0o700)
    env = {"SIDELANE_FORMS_DIR": str(directory), "SIDELANE_ANSIBLE_PLAYBOOK": str(program)}
    api, values = bench.start_sidelane(env).api, {"pw": "a-password-to-mask"}

    def time_launch():
        requested_at = time.time()
        return float(run_job(api, "short", values)["output"]) - requested_at

    def time_read():
        requested_at = time.perf_counter()
        assert call_form_tool(api, "get_job", id=long_job_id, tail=100)["output"].count("\n") >= 99
        return time.perf_counter() - requested_at

    time_launch()
    rows = [
        _build_row("launch_job, until the process runs", [time_launch() for _ in range(LAUNCHES)])
    ]
    started_at = time.perf_counter()
    long_job_id = run_job(api, "long", values)["id"]
    rows.append(
        _build_row("Masking and storing 100 MB of output", [time.perf_counter() - started_at])
    )
    rows.append(
        _build_row("get_job with tail=100 on that output", [time_read() for _ in range(READS)])
    )
    for label, median, *_ in rows:
        bench.record_figure(label, median)
    yield f"### Jobs\n\n{format_table(['', 'Median', 'Slowest', 'Runs'], rows)}"


def _build_row(name, seconds):
    summary = statistics.median(seconds), max(seconds)
    return [name, *(f"{statistic * 1000:,.1f} ms" for statistic in summary), len(seconds)]
