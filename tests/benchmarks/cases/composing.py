"""The cost of an alias, a script, a workflow and an OpenAPI import."""

import statistics
import time

from tests.benchmarks import orders
from tests.benchmarks.measure import BenchmarkTarget
from tests.benchmarks.report import format_table

STEPS = 100
OPERATIONS = 1000


def run(bench):
    upstream, sidelane = bench.start_upstream(orders.handle_request), bench.start_sidelane()
    sidelane.post_record("/api_connectors", orders.build_connector(upstream.url))

    def build_target(name, tool, expect=orders.MARKER, **body):
        url, headers = f"{sidelane.url}/tools/{tool}/call", sidelane.api.headers
        key = {"Authorization": headers["Authorization"]}
        return BenchmarkTarget(name, sidelane.pid, url, key, body, expect)

    status_schema = {"properties": {"wanted": {"type": "string"}}, "required": ["wanted"]}
    alias = {
        "tool": "api__orders",
        "arguments": {"status": "{@wanted}"},
        "call_variables": status_schema,
    }
    sidelane.post_record("/aliases", {"name": "open"} | alias)
    direct = {"arguments": orders.ARGUMENTS, "tool_variables": orders.VARIABLES}
    targets = [
        build_target("Connector", "api__orders", **direct),
        build_target("Alias", "alias__open", tool_variables=orders.VARIABLES | {"wanted": "open"}),
    ]
    comparison = bench.compare_targets("A connector, and an alias of it", targets)
    connector_ms, alias_ms = (comparison.compute_median(each.name, "cpu_ms") for each in targets)
    bench.record_figure("CPU that an alias adds", f"{alias_ms / connector_ms - 1:.0%}")
    yield comparison

    calling_script = {
        "source": "await call_tool('api__orders', arguments)",
        "tools": ["api__orders"],
    }
    sidelane.post_record(
        "/scripts", {"name": "sum", "source": "{'sum': sum(arguments['numbers'])}"}
    )
    sidelane.post_record("/scripts", {"name": "calling"} | calling_script)
    scripts = [
        build_target("A sum", "script__sum", "5050", arguments={"numbers": list(range(101))}),
        build_target("A call of the connector", "script__calling", **direct),
    ]
    comparison = bench.compare_targets("Scripts, one call at a time", scripts, connections=1)
    script_ms = comparison.compute_median("A sum", "median_ms")
    bench.record_figure("A small script", f"{script_ms:.1f} ms")
    yield comparison

    operations = {
        f"A workflow of {STEPS} steps in a chain": _prepare_workflow(
            sidelane, "chain", chained=True
        ),
        f"A workflow of {STEPS} independent steps": _prepare_workflow(
            sidelane, "fan", chained=False
        ),
        f"An import of {OPERATIONS:,} operations": _prepare_import(sidelane, upstream.url),
    }
    rows = [
        [name, f"{_measure_median_seconds(run_operation, bench.rounds):.2f} s"]
        for name, run_operation in operations.items()
    ]
    for row in rows:
        bench.record_figure(*row)
    yield format_table(["Job", f"Median of {bench.rounds}"], rows)


def _measure_median_seconds(run_operation, rounds):
    seconds = []
    for number in range(rounds):
        started = time.perf_counter()
        run_operation(number)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def _prepare_workflow(sidelane, name, chained):
    call = {"tool": "api__orders", "arguments": orders.ARGUMENTS}
    steps = [
        {"id": f"s{n}", "needs": [f"s{n - 1}"] if chained and n else []} | call
        for n in range(STEPS)
    ]
    sidelane.post_record("/workflows", {"name": name, "steps": steps})

    def run_operation(number):
        values = {n: v.replace(orders.SERIAL, f"{number:08}") for n, v in orders.VARIABLES.items()}
        started = sidelane.api.post(f"/workflows/{name}/runs", json={"variables": values}).json()
        finished_run = sidelane.api.get(f"/runs/{started['id']}", params={"wait": 50}).json()
        assert finished_run["status"] == "completed" and len(finished_run["result"]) == STEPS, (
            finished_run
        )

    return run_operation


def _prepare_import(sidelane, url):
    text = {"type": "string", "description": "A field with a description of a usual length."}
    fields = {f"field{n}": text for n in range(10)}
    resource_schema = {"properties": fields | {"owner": {"$ref": "#/components/schemas/Owner"}}}
    body = {"application/json": {"schema": {"$ref": "#/components/schemas/Thing"}}}
    account = {"name": "account_id", "in": "path", "required": True, "schema": text}
    item = {"parameters": [account], "get": {}, "put": {"requestBody": {"content": body}}}
    document = {
        "openapi": "3.1.0",
        "servers": [{"url": url}],
        "paths": {f"/{{account_id}}/things{n}": item for n in range(OPERATIONS // 2)},
        "components": {"schemas": {"Thing": resource_schema, "Owner": {"properties": fields}}},
    }
    import_options = {
        "variables": {"account_id": "account_id"},
        "auth": {"type": "bearer", "token": "t"},
    }

    def run_operation(number):
        request = {"document": document, "prefix": f"r{number}_"} | import_options
        assert (
            len(sidelane.post_record("/api_connectors/import", request)["imported"]) == OPERATIONS
        )

    return run_operation
