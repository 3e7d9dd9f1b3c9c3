import argparse
import importlib
import os
import pkgutil
import platform
import re
import sys
import time

from sidelane_cli.errors import CommandError
from tests.benchmarks import cases, goals
from tests.benchmarks.bench import LAYOUTS, open_bench
from tests.benchmarks.report import format_summary


def main():
    names = [module.name for module in pkgutil.iter_modules(cases.__path__)]
    parser = argparse.ArgumentParser(
        "python -m tests.benchmarks", description="Runs benchmarks and prints Markdown tables."
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {' '.join(names)}")
    parser.add_argument("--seconds", type=int, default=5, help="length of a round (5)")
    parser.add_argument("--rounds", type=int, default=3, help="rounds for each target (3)")
    parser.add_argument("--no-peers", action="store_true", help="measure Sidelane alone")
    parser.add_argument(
        "--goals", action="store_true", help="run the goals' cases and rewrite the docs' table"
    )
    parser.add_argument(
        "--load", action="append", default=[], help="isolation: run only this load (repeatable)"
    )
    parser.add_argument(
        "--layout", choices=[*LAYOUTS, "both"], default="separate", help="of the stack (separate)"
    )
    parser.add_argument(
        "--rows", type=re.compile, default="", metavar="REGEX", help="select features of `growth`"
    )
    options = parser.parse_args()
    if options.goals and (options.cases or options.no_peers or options.layout != "separate"):
        parser.error("--goals chooses its own cases and layouts, and needs the peers")
    if unknown := set(options.cases) - set(names):
        parser.error(f"no case {', '.join(sorted(unknown))}; choose from {', '.join(names)}")
    if min(options.seconds, options.rounds) < 1:
        parser.error("--seconds and --rounds must be at least 1")

    machine = f"{os.cpu_count()} cores, {platform.machine()} {platform.system()}"
    machine += f", Python {platform.python_version()}"
    print(machine, end="\n\n")
    layouts = LAYOUTS if options.layout == "both" else [options.layout]
    results, figures = [], {}
    for name in goals.CASES if options.goals else options.cases or names:
        case = importlib.import_module(f"{cases.__name__}.{name}")
        for layout in layouts:
            print(f"## {name}, {layout}", end="\n\n", flush=True)
            started_at = time.monotonic()
            with open_bench(
                options.seconds,
                options.rounds,
                not options.no_peers,
                options.load,
                layout,
                options.rows,
            ) as bench:
                for result in case.run(bench):
                    print(result, end="\n\n", flush=True)
                    results.append(result)
            print(f"{name} took {time.monotonic() - started_at:.0f} s", file=sys.stderr)
            for label, text in bench.figures.items():
                figures.setdefault((name, label), {})[layout] = text
    if figures:
        print(f"## Summary\n\n{format_summary(figures, layouts)}")
    if options.goals:
        method = f"{machine}. Medians of {options.rounds} rounds of {options.seconds} s."
        print(goals.publish_results(results, method))


try:
    main()
except CommandError as error:
    sys.exit(str(error))
