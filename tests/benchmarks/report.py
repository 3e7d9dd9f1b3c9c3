"""Results as Markdown."""

import statistics
from dataclasses import dataclass

_COLUMNS = {
    "Calls/s": ("calls_per_second", "{:,.0f}"),
    "Median": ("median_ms", "{:.2f} ms"),
    "p99": ("p99_ms", "{:.2f} ms"),
    "CPU per call": ("cpu_ms", "{:.3f} ms"),
    "Memory": ("memory_mb", "{:,.0f} MB"),
}


def format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def format_series(values, unit, template="{:,.1f}"):
    """Return `values` as in "1.0, 2.5 and 4.0 ms"."""
    *leading, last = map(template.format, values)
    return f"{', '.join(leading)} and {last} {unit}"


def format_summary(figures, layouts):
    """`figures` maps each (case, label) to its text by layout."""
    rows, previous_case = [], None
    for (case, label), texts in figures.items():
        cells = [texts.get(layout, "") for layout in layouts]
        rows.append(["" if case == previous_case else f"`{case}`", label, *cells])
        previous_case = case
    return format_table(["Case", "What", *map(str.capitalize, layouts)], rows)


@dataclass(frozen=True)
class Comparison:
    title: str
    connections: int
    seconds: int
    rounds: dict  # Maps each target's name to its list of round results.

    def compute_median(self, name, metric):
        return statistics.median(getattr(result, metric) for result in self.rounds[name])

    def format_process_table(self, name):
        """Return a table of the CPU and memory of the target `name`, by process."""
        rounds = self.rounds[name]

        def compute_process_median(metric, process):
            return statistics.median(getattr(result, metric).get(process, 0) for result in rounds)

        rows = [
            [
                process,
                f"{compute_process_median('cpu_ms_by_process', process):.3f} ms",
                f"{compute_process_median('memory_mb_by_process', process):.0f} MB",
            ]
            for process in sorted(rounds[0].memory_mb_by_process)
        ]
        return format_table([f"{name}, by process", "CPU per call", "Memory"], rows)

    def __str__(self):
        baseline_name, rounds = next(iter(self.rounds.items()))
        rows = [
            [
                name,
                *(
                    template.format(self.compute_median(name, metric))
                    for metric, template in _COLUMNS.values()
                ),
                format(
                    self.compute_median(name, "cpu_ms")
                    / self.compute_median(baseline_name, "cpu_ms"),
                    ".2f",
                )
                + "x",
                sum(result.failed for result in results),
            ]
            for name, results in self.rounds.items()
        ]
        setting = f"Connections: {self.connections}. Rounds: {len(rounds)} of {self.seconds} s."
        header = ["", *_COLUMNS, "Relative CPU", "Failed"]
        return f"### {self.title}\n\n{setting} Figures are medians.\n\n{format_table(header, rows)}"
