"""Each feature through each interface, at a size N and at 10N. `--rows REGEX` selects features.

A scenario takes an empty organisation and a size, and returns an operation for each interface.
"""

import sys
from functools import partial

from tests.benchmarks.growth import calls, declarations, toolsets, turns, upstream
from tests.benchmarks.growth.measurement import measure_operation
from tests.benchmarks.growth.organization import (
    CLI,
    MCP,
    NATS,
    PYTHON,
    REST,
    SharedStack,
)
from tests.benchmarks.report import format_table
from tests.harness.connections import PUBLIC_URL

MAX_RATIO = 12
# malloc retains freed blocks of up to this size, so a smaller growth can hide in a used heap.
MEMORY_FLOOR_MB = 32

_JQ_FILTER = ".rows | map(select(.is_open) | {id, owner: .owner.name})"
# Feature, unit, N and scenario. A row is about 500 bytes of JSON.
SCENARIOS = [
    ("Result", "rows", 2000, partial(calls.prepare_result, interfaces=(REST, MCP, PYTHON, CLI))),
    ("Result under 1 MB", "rows", 80, partial(calls.prepare_result, interfaces=(REST, NATS))),
    ("Result with a secret", "rows", 2000, partial(calls.prepare_result, path="echo")),
    ("Result filter", "rows", 1000, partial(calls.prepare_result, result_filter=_JQ_FILTER)),
    ("Result truncation", "rows", 1000, partial(calls.prepare_result, max_result_chars=20_000)),
    ("Arguments", "rows", 150, calls.prepare_arguments),
    ("Policy count", "policies", 100, calls.prepare_policy_count),
    ("Policy input", "rows", 100, calls.prepare_policy_input),
    ("Untrusted mark, read and set", "calls", 50, calls.prepare_untrusted_marks),
    ("Budgets", "end users", 50, calls.prepare_budgets),
    ("Token exchange", "end users", 30, calls.prepare_token_exchange),
    ("OAuth connections", "end users", 10, calls.prepare_connections),
    ("Approval", "rows", 150, calls.prepare_approval),
    ("Approval of 7 MB", "rows", 1400, partial(calls.prepare_approval, interfaces=[REST])),
    ("Approval list", "pending", 50, calls.prepare_approval_list),
    ("Encrypted run", "rows", 1000, calls.prepare_background_result),
    ("Toolset", "tools", 100, toolsets.prepare_members),
    ("Code mode calls", "calls", 10, toolsets.prepare_code_calls),
    ("Code mode result", "rows", 500, toolsets.prepare_code_result),
    ("MCP server content", "rows", 500, toolsets.prepare_mcp_content),
    ("Turn history", "messages", 200, turns.prepare_history),
    ("Turn after a stored chain", "turns", 20, turns.prepare_chain),
    ("Turn stream", "deltas", 500, turns.prepare_stream),
    ("Turn with parallel calls", "calls", 3, turns.prepare_tool_calls),
    ("Turn with a result", "rows", 500, turns.prepare_tool_result),
    ("Agent", "tools", 50, turns.prepare_agent),
    ("OpenAPI import", "operations", 50, declarations.prepare_import),
    ("Apply and export", "entries", 50, declarations.prepare_apply),
    ("Version history", "versions", 20, declarations.prepare_versions),
    ("Audit and usage", "entries", 1000, declarations.prepare_audit),
]
# Only the organisation `default` has an account in NATS, and may add any issuer.
_DEFAULT_ORGANIZATION_FEATURES = (
    "Result under 1 MB",
    "Arguments",
    "Policy count",
    "Approval",
    "Agent",
    "Token exchange",
)
_HEADER = "Feature", "Interface", "N", "10N", "Time ratio", "CPU, 10N", "CPU ratio", "Memory, 10N"


def run(bench):
    up = bench.start_sidelane({"SIDELANE_PUBLIC_URL": PUBLIC_URL})
    stack, rows = SharedStack(bench, up, bench.start_upstream(upstream.handle_request)), []
    for feature, unit, size, scenario in SCENARIOS:
        if bench.row_filter.search(feature):
            print(feature, file=sys.stderr)
            small, large = (
                _measure_scenario(stack, feature, scenario, n) for n in (size, 10 * size)
            )
            label = f"{feature}, N = {size:,} {unit}"
            rows += [_build_row(label, name, small[name], large[name]) for name in small]
    method = (
        f"Medians of {bench.rounds}, with the caller's work. Memory is the growth of the services' "
        f"peak, and counts as at least {MEMORY_FLOOR_MB} MB. Ratios over {MAX_RATIO} are bold."
    )
    yield f"### Growth\n\n{method}\n\n{format_table([*_HEADER, 'Memory ratio'], rows)}"


def _measure_scenario(stack, feature, scenario, size):
    with stack.open_organization(is_default=feature in _DEFAULT_ORGANIZATION_FEATURES) as org:
        return {
            interface: measure_operation(operation, stack.up.pid, stack.bench.rounds)
            for interface, operation in scenario(org, size).items()
        }


def _build_row(label, interface, small, large):
    small_mb, large_mb = (max(each.memory_mb, MEMORY_FLOOR_MB) for each in (small, large))
    return [
        label,
        interface,
        f"{small.wall_ms:,.1f} ms",
        f"{large.wall_ms:,.0f} ms",
        _format_ratio(large.wall_ms / small.wall_ms),
        f"{large.cpu_ms:,.0f} ms",
        _format_ratio(large.cpu_ms / small.cpu_ms),
        f"{large.memory_mb:,.0f} MB",
        _format_ratio(large_mb / small_mb),
    ]


def _format_ratio(ratio):
    return f"**{ratio:.1f}**" if ratio > MAX_RATIO else f"{ratio:.1f}"
