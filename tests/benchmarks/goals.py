"""Sidelane's performance goals, computed from the cases, as a table and a chart for the docs."""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

from sidelane_cli.errors import CommandError
from tests.benchmarks.cases import checks
from tests.benchmarks.report import Comparison, format_table
from tests.benchmarks.toolset import COLOCATED

CASES = ["mcp_rest", "mcp_proxy", "checks", "turn", "chat_turn", "traced", "many_tools"]
DOCS = Path(__file__).parents[2] / "docs"

# `monty` is the process name of dispatch's idle script workers.
_CALL_PATH = ("gateway", "dispatch", "mcp-proxy", "vault", "audit", "monty")
_LOADED, _SINGLE = "REST tool over MCP, 1 KB result", "REST tool over MCP, one call at a time"
_PROXIED = "Upstream MCP tool, 1 KB result"
_RATE, _CPU = "calls_per_second", "cpu_ms"
_FORMATS = {_RATE: "{:,.0f}/s", _CPU: "{:.2f} ms", "median_ms": "{:.2f} ms"}


@dataclass(frozen=True)
class Goal:
    label: str
    title: str
    metric: str
    target_name: str
    baseline_prefix: str
    # The minimum and the goal, as ratios to the baseline.
    min_ratio: float
    goal_ratio: float

    def build_row(self, comparisons):
        comparison = comparisons[self.title]
        best = max if self.metric == _RATE else min
        baseline_names = [
            name for name in comparison.rounds if name.startswith(self.baseline_prefix)
        ]
        if not baseline_names:
            raise CommandError(
                f"{self.baseline_prefix} was skipped, so the docs' table is unchanged."
            )
        baseline_value = best(
            comparison.compute_median(name, self.metric) for name in baseline_names
        )
        target_value = comparison.compute_median(self.target_name, self.metric)
        ratio = (
            target_value / baseline_value if self.metric == _RATE else baseline_value / target_value
        )
        format_value = _FORMATS[self.metric].format
        rating = _format_rating(ratio >= self.min_ratio, ratio >= self.goal_ratio)
        targets = f"{self.min_ratio:g}x", f"{self.goal_ratio:g}x"
        return [
            self.label,
            format_value(target_value),
            format_value(baseline_value),
            f"{ratio:.2f}x",
            *targets,
            rating,
        ]


GOALS = [
    Goal("REST tool over MCP: rate, against Toolbox", _LOADED, _RATE, "Sidelane", "MCP", 1, 1.5),
    Goal("The same, colocated", _LOADED, _RATE, COLOCATED, "MCP", 1.4, 2),
    Goal("REST tool over MCP: CPU, against FastMCP", _LOADED, _CPU, "Sidelane", "Fast", 6, 12),
    Goal("One connection: median, against FastMCP", _SINGLE, "median_ms", "Sidelane", "Fast", 2, 4),
    Goal("The same, colocated", _SINGLE, "median_ms", COLOCATED, "Fast", 4, 6),
    Goal("Upstream MCP tool: CPU, against FastMCP", _PROXIED, _CPU, "Sidelane", "Fast", 15, 30),
    Goal("The same, colocated", _PROXIED, _CPU, COLOCATED, "Fast", 9, 15),
    Goal(
        "A POST tool: rate, against GET", checks.TITLE, _RATE, checks.POST, checks.PLAIN, 0.8, 0.95
    ),
    Goal(
        "JWT, 100 policies and budgets: rate, against none",
        checks.TITLE,
        _RATE,
        checks.CHECKED,
        checks.PLAIN,
        0.8,
        0.9,
    ),
    Goal(
        "Turn: CPU, against LiteLLM",
        "A turn: model, tool, model",
        _CPU,
        "Sidelane",
        "LiteLLM",
        15,
        15,
    ),
    Goal(
        "Chat completion: CPU, against LiteLLM",
        "A chat completion: model, tool, model",
        _CPU,
        "Sidelane",
        "LiteLLM",
        15,
        15,
    ),
    Goal(
        "Every call traced: rate, against none",
        "Tracing",
        _RATE,
        "Every call traced",
        "Tracing off",
        0.55,
        0.8,
    ),
    Goal(
        "10,000 tools and keys: rate, against one",
        "Tools and keys stored",
        _RATE,
        "10,000 of each",
        "One of each",
        0.9,
        1,
    ),
]


def publish_results(results, method):
    """Rewrite the table in docs/reference/benchmarks.md, and its chart."""
    comparisons = {result.title: result for result in results if isinstance(result, Comparison)}
    rows = [goal.build_row(comparisons) for goal in GOALS]
    memory = max(
        sum(result.memory_mb_by_process[name] for name in _CALL_PATH)
        for result in comparisons[_LOADED].rounds["Sidelane"]
    )
    label = "Memory of gateway, dispatch, mcp-proxy, vault and audit"
    rating = _format_rating(memory <= 450, memory <= 300)
    rows.append([label, f"{memory:.0f} MB", "", "", "450 MB", "300 MB", rating])
    header = ["Case", "Sidelane", "The other", "Better by", "Floor", "Goal", "Reaches"]
    text = f"{method}\n\n{format_table(header, rows)}"

    page = DOCS / "reference/benchmarks.md"
    table_pattern = re.compile(r"(?<=<!-- goals -->\n).*?(?=<!-- /goals -->)", re.DOTALL)
    page.write_text(table_pattern.sub(lambda _: text + "\n", page.read_text()))
    (DOCS / "images/speed.svg").write_text(_render_chart(comparisons[_LOADED]))
    return text


def _format_rating(floor, goal):
    return "the goal" if goal else "the floor" if floor else "**neither**"


def _render_chart(comparison):
    rates = {name: comparison.compute_median(name, _RATE) for name in comparison.rounds}
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{56 + 36 * len(rates)}" '
        'font-family="sans-serif" font-size="14" fill="#1f2933">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="16" y="28" font-weight="bold">{comparison.title}: calls a second</text>',
    ]
    for index, name in enumerate(sorted(rates, key=rates.get, reverse=True)):
        top, width = 46 + 36 * index, round(390 * rates[name] / max(rates.values()))
        colour = "#2563eb" if name.startswith("Sidelane") else "#9aa5b1"
        parts += [
            f'<text x="16" y="{top + 17}">{escape(name)}</text>',
            f'<rect x="180" y="{top}" width="{width}" height="24" fill="{colour}"/>',
            f'<text x="{188 + width}" y="{top + 17}">{rates[name]:,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
